import { spawn } from "node:child_process";
import { cliScript, titanHome } from "../../core/paths.js";

/** Starts the built `titan`. It is killed at its deadline; `done` gives its exit code and output. */
export function startTitan(args, { env = {}, cwd = titanHome(), timeoutMs = 100_000 } = {}) {
  const child = spawn(process.execPath, [cliScript, ...args.map(String)], {
    cwd,
    env: { ...process.env, TITAN_LOG: "info", ...env },
    timeout: timeoutMs,
    killSignal: "SIGKILL",
  });
  return watchChild(child);
}

/** Collects a child's output as it comes. */
export function watchChild(child) {
  const output = { stdout: "", stderr: "" };
  for (const stream of ["stdout", "stderr"]) {
    child[stream].setEncoding("utf8").on("data", (text) => {
      output[stream] += text;
    });
  }
  child.stdin.on("error", () => {});
  const done = new Promise((resolve) => child.on("close", (code, signal) => resolve({ code, signal, ...output })));
  return { child, output, done };
}

/** Runs the built `titan` to its end, with `input` on stdin. */
export function titan(args, { input = "", ...options } = {}) {
  const { child, done } = startTitan(args, options);
  child.stdin.end(input);
  return done;
}
