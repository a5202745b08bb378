import { setTimeout as sleep } from "node:timers/promises";
import type { WorkerHandle } from "../coordinator/cluster/connect.js";
import { TitanError } from "../core/errors.js";
import { log } from "../core/log.js";
import { formatDuration } from "../core/units.js";
import { activeHolds } from "./status.js";

const POLL_MS = 250;

/** Takes a worker out of service, and returns when no coordinator holds it. Returns whether it was drained before. */
export async function drain(worker: WorkerHandle, timeoutMs: number): Promise<boolean> {
  const deadline = performance.now() + timeoutMs;
  const wasDrained = await worker.setDraining(true);
  let announced = "";
  for (;;) {
    const holders = [...new Set(activeHolds(await worker.statistics()).map((hold) => hold.coordinator))].join(", ");
    if (!holders) return wasDrained;
    if (performance.now() > deadline) {
      throw new TitanError("unavailable", `${holders} still holds ${worker.name} after ${formatDuration(timeoutMs)}`, {
        hint: "It takes no new work. Run the command again to keep waiting.",
      });
    }
    if (holders !== announced) log.info(`waiting for ${holders} to leave ${worker.name}`);
    announced = holders;
    await sleep(POLL_MS);
  }
}
