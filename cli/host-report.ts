import { type TitanError, withHint } from "../core/errors.js";
import { printable } from "./output.js";

export function errorJson(error: TitanError | undefined): object | null {
  return error ? { code: error.code, message: error.message, hint: error.hint ?? null } : null;
}

/** Prints each node's error with its hint, and makes the command fail if there is any. */
export function reportFailures(nodes: readonly { name: string; error?: TitanError | undefined }[]): void {
  for (const { name, error } of nodes) {
    if (!error) continue;
    process.stderr.write(
      `error: ${withHint(printable(`${name}: ${error.message}`), error.hint && printable(error.hint))}\n`,
    );
    process.exitCode = 1;
  }
}
