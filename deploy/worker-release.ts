import { resolve } from "node:path";
import type { WorkerConfig } from "../coordinator/cluster/config.js";
import type { Installation } from "./host/installation.js";
import { issueWorkerKeys, type KeyFiles } from "./keys.js";
import type { Bundle, Release } from "./runtime/bundle.js";
import { quote, quoteAll } from "./ssh/quote.js";

/** `~` and a relative path start at the worker's home. */
function storePath({ store }: WorkerConfig, home: string): string | undefined {
  return store === undefined ? undefined : resolve(home, store.replace(/^~(\/|$)/, "./"));
}

/** A budget that is a share of the model is the coordinator's to apply, so it makes no flag. */
export function workerFlags(worker: WorkerConfig, home: string): string[] {
  const { name, port, memory, diskBytes, backend, threads, idleMs } = worker;
  const flags = {
    name,
    port,
    memory: memory?.kind === "bytes" ? `${memory.bytes}B` : undefined,
    store: storePath(worker, home),
    disk: diskBytes === undefined ? undefined : `${diskBytes}B`,
    backend,
    threads,
    idle: idleMs === undefined ? undefined : `${idleMs / 1000}s`,
  };
  return Object.entries(flags).flatMap(([flag, value]) => (value === undefined ? [] : `--${flag}=${value}`));
}

/** The GPU libraries worth sending: the one that the cluster file names, else those that the machine has drivers for. */
export function gpusFor(backend: WorkerConfig["backend"], there: Installation): string[] {
  return backend && backend !== "auto" ? [backend] : there.machine.gpus;
}

export const underKeys = (keys: KeyFiles): KeyFiles =>
  Object.fromEntries(Object.entries(keys).map(([name, text]) => [`keys/${name}`, text]));

export async function workerRelease(bundle: Bundle, worker: WorkerConfig, there: Installation): Promise<Release> {
  return bundle.release(gpusFor(worker.backend, there), {
    ...underKeys(await issueWorkerKeys(worker.name)),
    "worker-flags": quoteAll(workerFlags(worker, there.machine.home)),
  });
}

/**
 * Notes the store for `down --purge`, with whether its folder was there before. A worker with an `id` in the cluster
 * file gets that id back after a purge.
 */
export async function prepareWorker(there: Installation, worker: WorkerConfig): Promise<void> {
  const store = storePath(worker, there.machine.home);
  const steps = [
    store &&
      `store=${quote(store)}; if [ -e "$store" ]; then origin=found; else origin=made; fi
      grep -qsxF -e "made $store" -e "found $store" "$root/stores" || printf '%s\\n' "$origin $store" >>"$root/stores"`,
    worker.id &&
      `[ -e "$root/node.json" ] || echo '{"version":1,"node_id":"${worker.id}"}' | replace "$root/node.json"`,
  ].filter(Boolean);
  if (steps.length > 0) await there.run("prepare the worker", steps.join("\n"));
}
