import { TitanError, withHint } from "../../core/errors.js";
import { log } from "../../core/log.js";
import { type Cluster, connectCluster } from "../cluster/connect.js";
import type { LoadOptions } from "./options.js";

const ALONE: Cluster = { workers: [], absent: [], close: async () => {} };

function refuseWithStock(options: LoadOptions): void {
  const flag = options.localWorkers ? "--local-workers" : options.nodes?.length ? "--nodes" : undefined;
  if (!flag) return;
  throw new TitanError("invalid_input", `--stock runs plain llama.cpp on this machine, so it cannot take ${flag}`, {
    hint: "Leave one of the two out.",
  });
}

/** The workers for a load. One that is away costs only speed, unless the user asked for workers and none is left. */
export async function reachWorkers(options: LoadOptions): Promise<Cluster> {
  const { connected, cluster: clusterFile, nodes, localWorkers, backend, threads, signal, placement } = options;
  if (options.stock) {
    refuseWithStock(options);
    return ALONE;
  }
  if (connected) return { ...connected, close: ALONE.close };
  const cluster = await connectCluster({ clusterFile, nodes, localWorkers, backend, threads, signal });
  const needed =
    Boolean(nodes?.length || localWorkers) || (typeof placement === "string" && !["auto", "local"].includes(placement));
  const [first, ...rest] = cluster.absent;
  const fatal = needed && cluster.workers.length === 0 ? first : undefined;
  for (const { error } of fatal ? rest : cluster.absent) {
    log.warn(withHint(`${error.message}${fatal ? "" : "; going on without it"}`, error.hint));
  }
  if (!fatal) return cluster;
  await cluster.close();
  throw fatal.error;
}
