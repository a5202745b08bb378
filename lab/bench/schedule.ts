import { networkInterfaces } from "node:os";
import type { WorkerHandle } from "../../coordinator/cluster/connect.js";
import { hostOf } from "../../proto/host-port.js";
import type { Arm } from "./arm.js";

const THIS_HOST = "127.0.0.1";

/** The machines that a job occupies, each with its link. "everything" is for a job that runs alone. */
export type Claim = readonly string[] | "everything";

/** Workers at one address share a machine and its link, and so does the coordinator with those at its own. */
function hostOfWorker({ address }: WorkerHandle): string {
  const host = hostOf(address);
  const own = Object.values(networkInterfaces()).flatMap((list) => list?.map((entry) => entry.address) ?? []);
  return host === "localhost" || own.includes(host) ? THIS_HOST : host;
}

/** Nothing tells which machines serve a URL, so its job runs alone. */
export function claimOf({ leader, workers, settings }: Arm): Claim {
  if (settings.url) return "everything";
  return [leader ? hostOfWorker(leader) : THIS_HOST, ...workers.map(hostOfWorker)];
}

/**
 * Runs each job as soon as no earlier one that is unfinished shares a machine with it, so jobs that share one keep
 * their order. After a failure it starts no more, and throws once the running ones have ended.
 */
export async function runSideBySide<Job extends { claim: Claim }>(
  jobs: readonly Job[],
  run: (job: Job) => Promise<void>,
): Promise<void> {
  const unfinished = new Set(jobs);
  const running = new Map<Job, Promise<void>>();
  const failures: unknown[] = [];
  const start = async (job: Job): Promise<void> => {
    await run(job).catch((error: unknown) => failures.push(error));
    unfinished.delete(job);
    running.delete(job);
  };
  while (unfinished.size > 0 && failures.length === 0) {
    const taken = new Set<string>();
    for (const job of unfinished) {
      const blocked = job.claim === "everything" ? taken.size > 0 : job.claim.some((host) => taken.has(host));
      if (!blocked && !running.has(job)) running.set(job, start(job));
      if (job.claim === "everything") break;
      for (const host of job.claim) taken.add(host);
    }
    await Promise.race(running.values());
  }
  await Promise.all(running.values());
  if (failures.length > 0) throw failures[0];
}
