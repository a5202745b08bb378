import { CommanderError } from "commander";
import { errnoOf, TitanError, toTitanError, withHint } from "../core/errors.js";
import { log } from "../core/log.js";

function report(thrown: unknown): number {
  if (thrown instanceof CommanderError) return thrown.exitCode === 0 ? 0 : 2;
  const error = toTitanError(thrown);
  log.debug({ err: error.cause ?? error }, "details");
  if (error.code !== "cancelled") {
    process.stderr.write(`error: ${withHint(error.message, error.hint)}\n`);
  }
  return error.exitCode;
}

/** Runs a command, and turns whatever it throws into one message and an exit code. */
export async function runToExit(command: () => Promise<void>): Promise<void> {
  // A reader that has seen enough, such as `head`, is no failure.
  process.stdout.on("error", (error) => process.exit(errnoOf(error) === "EPIPE" ? 0 : report(error)));
  process.on("uncaughtException", (error) => process.exit(report(error)));
  try {
    await command();
  } catch (error) {
    process.exitCode = report(error);
  }
}

let interrupted: AbortSignal | undefined;

/** Aborts on the first Ctrl-C, SIGTERM or hang-up, so that the command can tidy up. A second one exits at once. */
export function interruptSignal(): AbortSignal {
  if (interrupted) return interrupted;
  const controller = new AbortController();
  interrupted = controller.signal;
  for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"] as const) {
    process.on(signal, () => {
      if (controller.signal.aborted) process.exit(130);
      controller.abort(new TitanError("cancelled", "interrupted"));
    });
  }
  return controller.signal;
}
