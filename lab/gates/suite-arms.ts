import type { Cluster } from "../../coordinator/cluster/connect.js";
import type { LoadOptions } from "../../coordinator/inference/options.js";
import { minimumArenaBytes } from "../../coordinator/placement/arenas.js";
import { budgetBytes, formatBytes } from "../../core/units.js";
import type { ModelLayout } from "../../models/layout.js";
import { addon } from "../../native/addon.js";
import { autoBudgetBytes } from "../../native/memory.js";
import type { Settings } from "../bench/settings.js";

export const ARMS = {
  oneNode: "one node",
  cluster: "cluster",
  small: "small cache",
  noPrefetch: "small cache, no prefetch",
  smallCluster: "cluster, small caches",
} as const;

/** The fraction of the experts that a small cache holds. */
export const SMALL_CACHE = 0.25;

/** The model, the cluster and the command's options: all that the built-in gates adapt to. */
export interface Subject {
  layout: ModelLayout;
  cluster: Cluster;
  options: LoadOptions;
}

/** What this machine could give to experts. */
export function spareBytes({ layout, options }: Subject): number {
  return autoBudgetBytes(addon().describeDevice(options.backend ?? "auto")) - layout.denseBytes;
}

/** Each node's budget when `nodes` of them together cache `fraction` of the experts, or as much as the smallest can. */
export function cacheBytes(subject: Subject, fraction: number, nodes: number): number {
  const { layout, cluster } = subject;
  const room = Math.min(
    0.8 * spareBytes(subject),
    ...cluster.workers.slice(0, nodes - 1).map(({ hello }) => hello.budgetBytes),
  );
  const wanted = Math.min((fraction * layout.expertBytes) / nodes, Math.min(1, 2 * fraction) * room);
  return Math.max(minimumArenaBytes(layout.layers), Math.ceil(wanted));
}

/** The user's placement if it is one that uses workers. */
export function forcedPlacement({ options: { placement = "auto" } }: Subject): NonNullable<LoadOptions["placement"]> {
  return placement === "auto" || placement === "local" ? "striped" : placement;
}

/** The command's own budget, if the model streams through it. */
function smallCache(subject: Subject): Settings {
  const { layout, options } = subject;
  if (options.capacity !== undefined && layout.layers.some(({ expertCount }) => expertCount > (options.capacity ?? 0)))
    return {};
  if (options.memory && budgetBytes(options.memory, layout.expertBytes, Infinity) < layout.expertBytes) return {};
  return { memory: `${cacheBytes(subject, SMALL_CACHE, 1)} B` };
}

export function suiteArms(subject: Subject): Record<string, Settings> {
  const placement = forcedPlacement(subject);
  const each = formatBytes(cacheBytes(subject, SMALL_CACHE, subject.cluster.workers.length + 1), "up");
  const small = { nodes: "1", ...smallCache(subject) };
  return {
    [ARMS.oneNode]: { nodes: "1" },
    [ARMS.cluster]: typeof placement === "string" ? { placement } : {},
    [ARMS.small]: small,
    [ARMS.noPrefetch]: { ...small, predictor: "none" },
    [ARMS.smallCluster]: { placement: "striped", memory: each, worker_memory: each },
  };
}
