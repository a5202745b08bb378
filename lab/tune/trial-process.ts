import { fork } from "node:child_process";
import { join } from "node:path";
import type { LoadOptions } from "../../coordinator/inference/options.js";
import { type ErrorCode, TitanError } from "../../core/errors.js";
import { packageRoot } from "../../core/paths.js";
import type { ModelLayout } from "../../models/layout.js";
import type { Quality } from "../quality/measure.js";
import type { Reference } from "../quality/reference.js";
import type { Requests, Speed } from "./speed.js";

const SCRIPT = join(packageRoot, "dist", "lab", "tune", "trial-main.js");
/** For a trial that was told to stop, to close its model and its workers. */
const GRACE_MS = 10_000;

export type Job = { layout: ModelLayout; options: LoadOptions } & (
  | { kind: "speed"; requests: Requests }
  | { kind: "quality"; reference: Reference }
);

export interface Reply {
  value?: unknown;
  error?: { code: ErrorCode; message: string; hint: string | undefined };
}

export type ResultOf<Kind extends Job["kind"]> = Kind extends "speed" ? Speed : Quality;

/** Each trial has its own process, so its peak memory is its own, and a crash costs one candidate. */
export function runInProcess<Given extends Job>(job: Given, signal: AbortSignal): Promise<ResultOf<Given["kind"]>> {
  signal.throwIfAborted();
  const level = process.env.TITAN_LOG?.toLowerCase() ?? "info";
  const child = fork(SCRIPT, {
    execArgv: [],
    env: { ...process.env, TITAN_LOG: level === "info" ? "warn" : level },
    serialization: "advanced",
    stdio: ["ignore", "ignore", "inherit", "ipc"],
  });
  let killer: NodeJS.Timeout | undefined;
  const stop = (): void => {
    child.kill("SIGTERM");
    killer = setTimeout(() => child.kill("SIGKILL"), GRACE_MS);
  };
  signal.addEventListener("abort", stop);
  let reply: Reply = {};
  child.on("message", (message: Reply) => {
    reply = message;
  });
  // A child that dies before it has read the job is reported when it closes.
  child.send(job, () => {});
  return new Promise<ResultOf<Given["kind"]>>((resolve, reject) => {
    child.on("error", reject);
    child.on("close", (code, killedBy) => {
      const { value, error } = reply;
      if (value) resolve(value as ResultOf<Given["kind"]>);
      else if (signal.aborted) reject(signal.reason);
      else if (error) reject(new TitanError(error.code, error.message, { hint: error.hint }));
      else reject(new TitanError("internal", `its process ended with ${killedBy ?? `status ${code}`}`));
    });
  }).finally(() => {
    clearTimeout(killer);
    signal.removeEventListener("abort", stop);
  });
}
