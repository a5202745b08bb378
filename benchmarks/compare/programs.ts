import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { once } from "node:events";
import { existsSync, readdirSync, readFileSync, renameSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath, pathToFileURL } from "node:url";
import { llamaSource } from "../../native/build-tools/llama.js";
import { parallelJobs } from "../../native/build-tools/tool.js";
import { LLAMA_RELEASE, runtimeDir } from "../../native/locations.js";
import { cacheDir } from "../../test/support/scratch.js";

/** Of every process that the comparison starts. */
export const LIFETIME_MS = 60 * 60_000;

const besideThis = (name) => fileURLToPath(new URL(name, import.meta.url));

/** The path of what `make` builds from a source file, which is kept until that file or llama.cpp changes. */
function built(name, source, make) {
  const version = createHash("sha256").update(readFileSync(source)).update(LLAMA_RELEASE).digest("hex").slice(0, 12);
  const kept = join(cacheDir("tools"), `${name}-${version}`);
  if (existsSync(kept)) return kept;
  console.error(`compiling ${name}`);
  const draft = `${kept}.${process.pid}`;
  make(draft);
  renameSync(draft, kept);
  return kept;
}

const runAloud = (tool, args) => execFileSync(tool, args, { stdio: ["ignore", 2, 2], timeout: LIFETIME_MS });

function compiled(name, moreArgs = () => []) {
  const source = besideThis(`${name}.cpp`);
  return built(name, source, (draft) =>
    runAloud("c++", ["-std=c++17", "-O3", "-pthread", source, "-o", draft, ...moreArgs()]),
  );
}

const llamaLibraries = () =>
  readdirSync(runtimeDir)
    .filter((name) => /^lib(llama|ggml\.|ggml-base)/.test(name))
    .map((name) => join(runtimeDir, name));

const libraryPath = () => `LD_LIBRARY_PATH=${[runtimeDir, process.env.LD_LIBRARY_PATH].filter(Boolean).join(":")}`;

export const relayProgram = () => compiled("relay");

/** peer.cpp with llama.cpp's RPC code, from the source that the npm package carries, on Titan's own libraries. */
export function peerCommand() {
  const inSource = (path) => join(llamaSource(), path);
  const program = compiled("peer", () => [
    ...["include", "common", "vendor", "ggml/include", "ggml/src"].map((folder) => `-I${inSource(folder)}`),
    ...["ggml-rpc.cpp", "log.cpp", "transport.cpp"].map((name) => inSource(`ggml/src/ggml-rpc/${name}`)),
    ...llamaLibraries(),
  ]);
  return ["env", libraryPath(), program, runtimeDir];
}

/** llama-server, from the same source. It finds its back ends in its working folder, and one more by a variable. */
export function llamaServerCommand() {
  const folder = built("llama-server", besideThis("llama-server/CMakeLists.txt"), (draft) => {
    const variables = [`-DLLAMA_SOURCE=${llamaSource()}`, `-DLLAMA_LIBRARIES=${llamaLibraries().join(";")}`];
    runAloud("cmake", ["-S", besideThis("llama-server"), "-B", draft, ...variables]);
    runAloud("cmake", ["--build", draft, "--parallel", parallelJobs(), "--target", "llama-server", "ggml-rpc"]);
  });
  const [program, rpc] = ["llama-server", "libggml-rpc.so"].map((name) => join(folder, "bin", name));
  return ["env", "-C", runtimeDir, libraryPath(), `GGML_BACKEND_PATH=${rpc}`, program];
}

export function scriptCommand(name) {
  const tsx = pathToFileURL(createRequire(import.meta.url).resolve("tsx")).href;
  return [process.execPath, "--import", tsx, besideThis(name)];
}

/** Starts a program that speaks in lines. `ask` sends one, and parses the next as JSON. */
export function converse(machine, command) {
  const { child, output, done } = machine.start(command, { timeoutMs: LIFETIME_MS });
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  const fail = async () => {
    const { code, signal } = await done;
    throw new Error(`${command.join(" ")} ended with ${signal ?? code}:\n${output.stderr.slice(-3000)}`);
  };
  const hear = async () => (await lines.next()).value ?? fail();
  return {
    /** Resolves at its first byte of output. */
    spoke: once(child.stdout, "data"),
    hear,
    lastLogged: () => output.stderr.slice(-1500),
    async ask(...words) {
      child.stdin.write(`${words.join(" ")}\n`);
      return JSON.parse(await hear());
    },
    /** Resolves once its log has the text. */
    logs: (text) =>
      new Promise((resolve, reject) => {
        child.stderr.on("data", () => output.stderr.includes(text) && resolve());
        fail().catch(reject);
      }),
    kill(signal = "SIGKILL") {
      child.kill(signal);
      return done;
    },
  };
}
