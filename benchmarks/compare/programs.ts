import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { once } from "node:events";
import { existsSync, readdirSync, readFileSync, renameSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath, pathToFileURL } from "node:url";
import { llamaSource } from "../../native/build-tools/llama.js";
import { LLAMA_RELEASE, runtimeDir } from "../../native/locations.js";
import { cacheDir } from "../../test/support/scratch.js";

/** Of every process that the comparison starts. */
export const LIFETIME_MS = 60 * 60_000;

const besideThis = (name) => fileURLToPath(new URL(name, import.meta.url));

function compiled(name, moreArgs = () => []) {
  const source = besideThis(`${name}.cpp`);
  const version = createHash("sha256").update(readFileSync(source)).update(LLAMA_RELEASE).digest("hex").slice(0, 12);
  const program = join(cacheDir("tools"), `${name}-${version}`);
  if (existsSync(program)) return program;
  console.error(`compiling ${name}.cpp`);
  const draft = `${program}.${process.pid}`;
  const args = ["-std=c++17", "-O3", "-pthread", source, "-o", draft, ...moreArgs()];
  execFileSync("c++", args, { stdio: "inherit", timeout: 600_000 });
  renameSync(draft, program);
  return program;
}

export const relayProgram = () => compiled("relay");

/** peer.cpp with llama.cpp's RPC code, from the source that the npm package carries, on Titan's own libraries. */
export function peerCommand() {
  const inSource = (path) => join(llamaSource(), path);
  const program = compiled("peer", () => [
    ...["include", "common", "vendor", "ggml/include", "ggml/src"].map((folder) => `-I${inSource(folder)}`),
    ...["ggml-rpc.cpp", "log.cpp", "transport.cpp"].map((name) => inSource(`ggml/src/ggml-rpc/${name}`)),
    ...readdirSync(runtimeDir)
      .filter((name) => /^lib(llama|ggml\.|ggml-base)/.test(name))
      .map((name) => join(runtimeDir, name)),
  ]);
  const libraries = [runtimeDir, process.env.LD_LIBRARY_PATH].filter(Boolean).join(":");
  return ["env", `LD_LIBRARY_PATH=${libraries}`, program, runtimeDir];
}

export function scriptCommand(name) {
  const tsx = pathToFileURL(createRequire(import.meta.url).resolve("tsx")).href;
  return [process.execPath, "--import", tsx, besideThis(name)];
}

/** Starts a program that speaks in lines. `ask` sends one, and parses the next as JSON. */
export function converse(machine, command) {
  const { child, output, done } = machine.start(command, { timeoutMs: LIFETIME_MS });
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  const hear = async () => {
    const { value } = await lines.next();
    if (value !== undefined) return value;
    const { code, signal } = await done;
    throw new Error(`${command.join(" ")} ended with ${signal ?? code}:\n${output.stderr.slice(-3000)}`);
  };
  return {
    /** Resolves at its first byte of output. */
    spoke: once(child.stdout, "data"),
    hear,
    async ask(...words) {
      child.stdin.write(`${words.join(" ")}\n`);
      return JSON.parse(await hear());
    },
    kill() {
      child.kill("SIGKILL");
      return done;
    },
  };
}
