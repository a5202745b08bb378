import { execFileSync, spawn } from "node:child_process";
import { existsSync, readdirSync, statSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath, pathToFileURL } from "node:url";
import { llamaSource } from "../../../native/build-tools/llama.js";
import { buildDir, runtimeDir } from "../../../native/locations.js";
import { watchChild } from "../../support/cli.js";

const TIMEOUT_MS = 30 * 60_000;
/** llama.cpp's default for one call. */
const PROMPT_BATCH = 2048;
const besideThis = (name) => fileURLToPath(new URL(name, import.meta.url));

/** Starts programs as a machine of the test network does, but on this one. */
export const THIS_MACHINE = {
  start: ([program, ...args]) =>
    watchChild(spawn(program, args.map(String), { timeout: TIMEOUT_MS, killSignal: "SIGKILL" })),
};

/** Builds peer.cpp with llama.cpp's RPC code, from the source that the npm package carries. */
export function peerProgram() {
  const [program, source] = [join(buildDir, "peer"), besideThis("peer.cpp")];
  if (existsSync(program) && statSync(program).mtimeMs > statSync(source).mtimeMs) return program;
  const inSource = (path) => join(llamaSource(), path);
  const libraries = readdirSync(runtimeDir).filter((name) => /^lib(llama\.|ggml\.|ggml-base)/.test(name));
  const args = [
    ...["-std=c++17", "-O2", "-pthread", source, "-o", program, `-Wl,-rpath,${runtimeDir}`],
    ...["include", "ggml/include", "ggml/src"].map((folder) => `-I${inSource(folder)}`),
    ...["ggml-rpc.cpp", "transport.cpp"].map((name) => inSource(`ggml/src/ggml-rpc/${name}`)),
    ...libraries.map((name) => join(runtimeDir, name)),
  ];
  execFileSync("c++", args, { stdio: "inherit", timeout: 600_000 });
  return program;
}

async function contender(machine, command) {
  const { child, output, done } = machine.start(command, { timeoutMs: TIMEOUT_MS });
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  const hear = async () => {
    const { value } = await lines.next();
    if (value === undefined) throw new Error(`${command.join(" ")} failed:\n${output.stderr}`);
    return JSON.parse(value);
  };
  const ask = (...words) => {
    child.stdin.write(`${words.join(" ")}\n`);
    return hear();
  };
  await hear();
  return {
    ask,
    /** These two give tokens a second. */
    prefill: async (tokens) => (1000 * tokens.length) / (await ask(0, PROMPT_BATCH, ...tokens)),
    decode: async (position, tokens) => (1000 * tokens.length) / (await ask(position, 1, ...tokens)),
    close() {
      child.stdin.end();
      return done;
    },
  };
}

export function titanContender(machine, path, options) {
  const tsx = pathToFileURL(createRequire(import.meta.url).resolve("tsx")).href;
  return contender(machine, [
    process.execPath,
    "--import",
    tsx,
    besideThis("contender.ts"),
    path,
    JSON.stringify(options),
  ]);
}

/** `servers` are `{machine, endpoint, blocks}`. They are started here, and end with the contender. */
export async function peerContender(machine, path, { threads, ctx, servers = [] }) {
  const program = [peerProgram(), runtimeDir];
  const started = servers.map((server) =>
    server.machine.start([...program, "serve", server.endpoint, threads], { timeoutMs: TIMEOUT_MS }),
  );
  const stop = () => Promise.all(started.map(({ child, done }) => child.kill("SIGKILL") && done));
  try {
    // The server buffers what it prints, so there is nothing to wait for.
    if (servers.length > 0) await new Promise((resolve) => setTimeout(resolve, 1500));
    const split = servers.flatMap(({ endpoint, blocks }) => [endpoint, blocks]);
    const peer = await contender(machine, [...program, "run", path, threads, ctx, ...split]);
    return { ...peer, close: () => peer.close().then(stop) };
  } catch (error) {
    await stop();
    throw error;
  }
}
