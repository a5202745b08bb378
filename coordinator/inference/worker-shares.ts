import { hostname, userInfo } from "node:os";
import { expertHashes } from "../../models/hashes/expert-hashes.js";
import type { Engine } from "../../native/engine.js";
import { ENGINE_BUILD } from "../../native/locations.js";
import type { Layer } from "../../proto/generated/titan/v1/Layer.js";
import type { Open } from "../../proto/generated/titan/v1/Open.js";
import { PROTOCOL } from "../../proto/version.js";
import type { WorkerHandle } from "../cluster/connect.js";
import { type SyncOptions, syncShare } from "../cluster/sync.js";
import { expertsOf } from "../placement/placement.js";
import type { LoadPlan } from "./load-plan.js";
import { cacheSettings } from "./options.js";
import { WorkerLink } from "./worker-link.js";

/** How a worker names this process to another coordinator that it must refuse. */
function coordinatorName(): string {
  try {
    return `${userInfo().username}@${hostname()}`;
  } catch {
    return hostname();
  }
}

/** Sends a worker what its store lacks of its share, and describes that share. */
export async function openShare(
  { layout, options, placement, cluster }: LoadPlan,
  node: number,
  sync: SyncOptions,
): Promise<Omit<Open, "layers"> & { layers: (Layer & { index: number })[]; budgetBytes: number }> {
  const share = placement ? expertsOf(placement, node) : [];
  const shapes = new Map(layout.layers.map((layer) => [layer.index, layer]));
  await syncShare(cluster.workers[node - 1] as WorkerHandle, layout, share, sync);
  const layers = await expertHashes(layout, share, { signal: sync.signal });
  return {
    protocol: PROTOCOL,
    engineBuild: ENGINE_BUILD,
    coordinator: coordinatorName(),
    model: layout.name,
    layers: layers.map((layer) => ({ ...shapes.get(layer.index), ...layer })),
    budgetBytes: placement?.nodes[node]?.arenaBytes ?? 0,
    cache: { ...cacheSettings(options), repack: options.wire !== "exact" },
    cold: options.cold ?? false,
  };
}

/** Starts a link to each worker that has experts to serve. The list is by node, so its first entry is empty. */
export function linkWorkers(plan: LoadPlan, engine: Engine): (WorkerLink | undefined)[] {
  const link = (worker: WorkerHandle, node: number): WorkerLink | undefined => {
    if (!plan.placement || expertsOf(plan.placement, node).length === 0) return undefined;
    return new WorkerLink({
      worker,
      environment: plan.environment,
      onProgress: plan.options.onProgress,
      onLinked: (linked, wantsHints, holdsAll) => engine.setLinked(node, linked, wantsHints, holdsAll),
      onReply: ({ callId, errorCode, rows, wantsHints }) =>
        engine.deliver(node, callId, errorCode ? null : rows, wantsHints),
      prepare: async (sync) => {
        const open = await plan.environment.deploy(plan, node, sync);
        return {
          ...open,
          layers: (open.layers ?? []).map((layer) => ({ ...layer, steps: engine.stepsOf(layer.index ?? 0) })),
        };
      },
    });
  };
  return [undefined, ...plan.cluster.workers.map((worker, at) => link(worker, at + 1))];
}
