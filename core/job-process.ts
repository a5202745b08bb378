import { spawn } from "node:child_process";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { TitanError } from "./errors.js";
import { packageRoot } from "./paths.js";

const JOB_SCRIPT = join(packageRoot, "dist", "lab", "bench", "launch", "main.js");
const STOP_TIMEOUT_MS = 2000;

/**
 * Runs a benchmark's job in a new process, so that its peak memory is its own and a crash loses nothing else.
 * `job` is one line of JSON, and so is each event. The process ends with this one, and Ctrl-C does not reach it.
 */
export function runJobProcess(
  { modelPath, memoryLimitBytes }: { modelPath: string; memoryLimitBytes?: number | undefined },
  job: string,
  onEvent: (line: string) => void,
  signal?: AbortSignal,
): Promise<void> {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const child = spawn(process.execPath, [JOB_SCRIPT, modelPath, String(memoryLimitBytes ?? Infinity)], {
      detached: true,
      env: { ...process.env, TITAN_LOG: "warn", TITAN_LOG_FORMAT: "json" },
    });
    const kill = (): void => {
      child.stdin.destroy();
      setTimeout(() => child.kill("SIGKILL"), STOP_TIMEOUT_MS).unref();
    };
    signal?.addEventListener("abort", kill);
    child.stdin.on("error", () => {}).write(`${job}\n`);
    createInterface(child.stdout).on("line", (line) => line.startsWith("{") && !signal?.aborted && onEvent(line));
    let lastWords = "";
    createInterface(child.stderr).on("line", (line) => {
      if (line.startsWith('{"level"') && line.endsWith("}")) onEvent(`{"warning":${line}}`);
      else if (line.trim()) lastWords = `: ${line.slice(0, 300)}`;
    });
    child.on("error", reject);
    child.on("close", (code, killedBy) => {
      signal?.removeEventListener("abort", kill);
      if (signal?.aborted) return reject(signal.reason);
      if (code === 0) return resolve();
      const message = `the job's process ended with ${killedBy ?? `status ${code}`}${lastWords}`;
      reject(new TitanError("unavailable", message, { hint: "If the machine ran out of memory, lower --memory." }));
    });
  });
}
