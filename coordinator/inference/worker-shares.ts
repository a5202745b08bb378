import { hostname, userInfo } from "node:os";
import type { Engine } from "../../native/engine.js";
import { ENGINE_BUILD } from "../../native/locations.js";
import type { Open } from "../../proto/generated/titan/v1/Open.js";
import { PROTOCOL } from "../../proto/version.js";
import type { WorkerHandle } from "../cluster/connect.js";
import { expertHashes } from "../cluster/expert-hashes.js";
import { syncShare } from "../cluster/sync.js";
import type { ModelLayout } from "../models/layout.js";
import { expertsOf, type Placement } from "../placement/placement.js";
import { ExpertLink, type LinkJob } from "./expert-link.js";
import { cacheSettings, type LoadOptions } from "./options.js";

/** How a worker names this process to another coordinator that it must refuse. */
function coordinatorName(): string {
  try {
    return `${userInfo().username}@${hostname()}`;
  } catch {
    return hostname();
  }
}

/** Starts a link to each worker that has a share. The list is by node, so its first entry is empty. */
export function linkWorkers(
  { layout, placement, engine }: { layout: ModelLayout; placement: Placement; engine: Engine },
  workers: WorkerHandle[],
  options: LoadOptions,
): (ExpertLink | undefined)[] {
  const shapes = new Map(layout.layers.map((layer) => [layer.index, layer]));
  const link = (worker: WorkerHandle, node: number): ExpertLink | undefined => {
    const share = expertsOf(placement, node);
    if (share.length === 0) return undefined;
    const prepare: LinkJob["prepare"] = async (sync): Promise<Open> => {
      await syncShare(worker, layout, share, sync);
      const layers = await expertHashes(layout, share, { signal: sync.signal });
      return {
        protocol: PROTOCOL,
        engineBuild: ENGINE_BUILD,
        coordinator: coordinatorName(),
        model: layout.name,
        layers: layers.map((layer) => ({ ...shapes.get(layer.index), ...layer, steps: engine.stepsOf(layer.index) })),
        budgetBytes: placement.nodes[node]?.arenaBytes ?? 0,
        cache: cacheSettings(options),
        cold: options.cold ?? false,
      };
    };
    return new ExpertLink({ node, worker, engine, prepare, onProgress: options.onProgress });
  };
  return [undefined, ...workers.map((worker, at) => link(worker, at + 1))];
}
