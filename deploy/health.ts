import { setTimeout as sleep } from "node:timers/promises";
import type { WorkerConfig } from "../coordinator/cluster/config.js";
import { connectWorker } from "../coordinator/cluster/connect.js";
import { handshake } from "../coordinator/cluster/handshake.js";
import { TitanError, toTitanError } from "../core/errors.js";
import { formatDuration } from "../core/units.js";
import { joinHostPort } from "../proto/host-port.js";
import type { Hello } from "../proto/services.js";
import type { Installation } from "./host/installation.js";
import { lastError } from "./logs.js";

const POLL_MS = 300;

/** A worker that has been started this often without answering is crashing, and waiting longer is of no use. */
const MAX_STARTS = 3;

export type Health = { kind: "healthy"; hello: Hello } | { kind: "crashing" | "silent"; error: TitanError };

async function silence(worker: WorkerConfig, timeoutMs: number): Promise<Health> {
  const reason = await connectWorker(worker).then(
    () => "another worker answers on its port",
    (error: unknown) => toTitanError(error).message,
  );
  const advice = reason.includes("ECONNREFUSED")
    ? "It may be stuck while it starts: check its store's disk, or raise --timeout."
    : `Check that no firewall blocks port ${worker.port}.`;
  const error = new TitanError("unavailable", `the worker gave no answer in ${formatDuration(timeoutMs)}: ${reason}`, {
    hint: `${advice} \`titan doctor\` and \`titan logs\` may say more.`,
  });
  return { kind: "silent", error };
}

/**
 * Waits until this installation's worker, and no other on its port, answers from here with the cluster's keys.
 * `startsBefore` is the count of starts before it was last told to start. It tries at least once.
 */
export async function awaitHealth(
  there: Installation,
  worker: WorkerConfig,
  startsBefore: number,
  timeoutMs: number,
): Promise<Health> {
  const deadline = performance.now() + timeoutMs;
  const address = joinHostPort(there.ssh.host.hostName, worker.port);
  for (;;) {
    const hello = await handshake(worker.name, address).catch(() => undefined);
    const { nodeId, running, starts } = await there.state();
    if (hello && running && hello.nodeId === nodeId) return { kind: "healthy", hello };
    if (starts - startsBefore >= MAX_STARTS) {
      const { message, hint } = await lastError(there);
      return {
        kind: "crashing",
        error: new TitanError("unavailable", `the worker does not start: ${message}`, { hint }),
      };
    }
    if (performance.now() > deadline) return silence(worker, timeoutMs);
    await sleep(POLL_MS);
  }
}
