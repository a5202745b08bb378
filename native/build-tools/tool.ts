import { spawnSync } from "node:child_process";
import { TitanError } from "../../core/errors.js";

const TIMEOUT_MS = 20 * 60_000;

/** Runs a build tool quietly and returns its stdout. Its output is shown only if it fails. */
export function runTool(command: string, args: string[], cwd?: string): string {
  const result = spawnSync(command, args, { cwd, encoding: "utf8", timeout: TIMEOUT_MS, maxBuffer: 1 << 26 });
  if (result.status === 0) return result.stdout;
  const output = result.error?.message ?? `${result.stdout}${result.stderr}`;
  throw new TitanError("internal", `${command} ${args[0]} failed:\n${output}`, {
    hint: "Fix the cause above and build again: `titan build`, or in a checkout `npm run build`.",
  });
}
