import { execFile } from "node:child_process";
import { createHash, randomUUID } from "node:crypto";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { rename, rm } from "node:fs/promises";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { writeGguf } from "../../../models/gguf/writer.js";
import { llamaSource } from "../../../native/build-tools/llama.js";
import { ENGINE_BUILD, runtimeDir } from "../../../native/locations.js";
import { cacheDir } from "../scratch.js";

const SOURCE = fileURLToPath(new URL("list-tensors.cpp", import.meta.url));

const run = (command, args) => promisify(execFile)(command, args, { timeout: 100_000, killSignal: "SIGKILL" });

/** The program finds the libraries by their absolute path, so each checkout compiles its own. */
async function compile() {
  const key = createHash("sha256").update(readFileSync(SOURCE)).update(`${ENGINE_BUILD}${runtimeDir}`).digest("hex");
  const program = join(cacheDir("tools"), `list-tensors-${key.slice(0, 12)}`);
  if (existsSync(program)) return program;
  const includes = ["include", "ggml/include"].map((folder) => `-I${join(llamaSource(), folder)}`);
  const libraries = readdirSync(runtimeDir)
    .filter((name) => /^lib(llama\.|ggml\.|ggml-base)/.test(name))
    .map((name) => join(runtimeDir, name));
  const unfinished = `${program}.${randomUUID()}`;
  await run("c++", ["-std=c++20", ...includes, SOURCE, ...libraries, `-Wl,-rpath,${runtimeDir}`, "-o", unfinished]);
  await rename(unfinished, program);
  return program;
}

let compiled;

/** Asks llama.cpp for the shapes, by name, of the tensors that this metadata requires, and of the `optional` ones. */
export async function listTensors(metadata, optional) {
  compiled ??= compile();
  const program = await compiled;
  const path = join(cacheDir("tools"), `${randomUUID()}.gguf`);
  await writeGguf(path, metadata, [], async () => {});
  const { stdout } = await run(program, [runtimeDir, path, ...optional]).finally(() => rm(path));
  const lines = stdout.trim().split("\n");
  return new Map(lines.map((line) => line.split(" ")).map(([name, ...shape]) => [name, shape.map(Number)]));
}
