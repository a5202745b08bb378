import { spawnSync } from "node:child_process";
import { availableParallelism } from "node:os";
import { TitanError } from "../../core/errors.js";

const TIMEOUT_MS = 20 * 60_000;
/** Compiling all of llama.cpp takes a small board with one core a few hours. */
const LONG_TIMEOUT_MS = 12 * 60 * 60_000;

const failure = (command: string, args: string[], output: string): TitanError =>
  new TitanError("internal", `${command} ${args[0]} failed${output && `:\n${output}`}`, {
    hint: "Fix the cause above and build again: `titan build`, or in a checkout `npm run build`.",
  });

/** Runs a build tool quietly and returns its stdout. Its output is shown only if it fails. */
export function runTool(command: string, args: string[], cwd?: string): string {
  const result = spawnSync(command, args, { cwd, encoding: "utf8", timeout: TIMEOUT_MS, maxBuffer: 1 << 26 });
  if (result.status === 0) return result.stdout;
  throw failure(command, args, result.error?.message ?? `${result.stdout}${result.stderr}`);
}

/** Runs a build tool that takes long, with its own account of its progress on stderr. */
export function runToolAloud(command: string, args: string[]): void {
  const result = spawnSync(command, args, { stdio: ["ignore", 2, 2], timeout: LONG_TIMEOUT_MS });
  if (result.status !== 0) throw failure(command, args, result.error?.message ?? "");
}

export function parallelJobs(): string {
  return process.env.CMAKE_BUILD_PARALLEL_LEVEL || String(availableParallelism());
}
