import { networkInterfaces } from "node:os";
import type { WorkerHandle } from "../../coordinator/cluster/connect.js";
import { hostOf } from "../../proto/host-port.js";
import type { Arm } from "./arm.js";

const THIS_HOST = "127.0.0.1";

/** The machines that a launch occupies, each with its link. "everything" is for a launch that runs alone. */
export type Claim = readonly string[] | "everything";

/** Workers at one address share a machine and its link, and so does the coordinator with those at its own. */
function hostOfWorker({ address }: WorkerHandle): string {
  const host = hostOf(address);
  const own = Object.values(networkInterfaces()).flatMap((list) => list?.map((entry) => entry.address) ?? []);
  return host === "localhost" || own.includes(host) ? THIS_HOST : host;
}

/** Nothing tells which machines serve a URL, so its launch runs alone. */
export function claimOf({ leader, workers, settings }: Arm): Claim {
  if (settings.url) return "everything";
  return [leader ? hostOfWorker(leader) : THIS_HOST, ...workers.map(hostOfWorker)];
}

/**
 * Runs each launch as soon as no earlier one that is unfinished shares a machine with it, so launches that share one keep
 * their order. After a failure it starts no more, and throws once the running ones have ended.
 */
export async function runSideBySide<Launch extends { claim: Claim }>(
  launches: readonly Launch[],
  run: (launch: Launch) => Promise<void>,
): Promise<void> {
  const unfinished = new Set(launches);
  const running = new Map<Launch, Promise<void>>();
  const failures: unknown[] = [];
  const start = async (launch: Launch): Promise<void> => {
    await run(launch).catch((error: unknown) => failures.push(error));
    unfinished.delete(launch);
    running.delete(launch);
  };
  while (unfinished.size > 0 && failures.length === 0) {
    const taken = new Set<string>();
    for (const launch of unfinished) {
      const blocked = launch.claim === "everything" ? taken.size > 0 : launch.claim.some((host) => taken.has(host));
      if (!blocked && !running.has(launch)) running.set(launch, start(launch));
      if (launch.claim === "everything") break;
      for (const host of launch.claim) taken.add(host);
    }
    await Promise.race(running.values());
  }
  await Promise.all(running.values());
  if (failures.length > 0) throw failures[0];
}
