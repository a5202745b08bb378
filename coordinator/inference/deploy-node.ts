import { hostname, userInfo } from "node:os";
import { expertHashes, type Share } from "../../models/hashes/expert-hashes.js";
import { tensorPieces } from "../../models/hashes/pieces.js";
import type { BlockRange } from "../../models/outline.js";
import { ENGINE_BUILD } from "../../native/locations.js";
import type { Open } from "../../proto/generated/titan/v1/Open.js";
import { PROTOCOL } from "../../proto/version.js";
import type { WorkerHandle } from "../cluster/connect.js";
import { type SyncOptions, syncShare } from "../cluster/sync.js";
import { Swarm } from "../cluster/transfer/swarm.js";
import type { LoadPlan } from "./load-plan.js";
import { cacheSettings } from "./options.js";
import { describeStage } from "./stages/describe-stage.js";

/** A model's workers are deployed to one by one, and pass on the experts that they have in common. */
const swarms = new WeakMap<LoadPlan, Swarm>();

/** How a worker names this process to another coordinator that it must refuse. */
function coordinatorName(): string {
  try {
    return `${userInfo().username}@${hostname()}`;
  } catch {
    return hostname();
  }
}

/** Sends a worker what its store lacks, and describes what it is to hold. */
export async function deployNode(
  plan: LoadPlan,
  worker: WorkerHandle,
  { share, arenaBytes, stage }: { share: Share; arenaBytes: number; stage: BlockRange | undefined },
  sync: SyncOptions,
): Promise<Open> {
  const { layout, options, stages, reuse } = plan;
  const shapes = new Map(layout.layers.map((layer) => [layer.index, layer]));
  const dense = stage && stages?.outline.denseTensors(stage).flatMap(tensorPieces);
  const swarm = swarms.get(plan) ?? new Swarm();
  swarms.set(plan, swarm);
  await syncShare(worker, layout, share, { ...sync, swarm, dense });
  const layers = await expertHashes(layout, share, { signal: sync.signal });
  const described = stage && stages && (await describeStage(plan, stages.outline, stage, sync.signal));
  return {
    protocol: PROTOCOL,
    engineBuild: ENGINE_BUILD,
    coordinator: coordinatorName(),
    model: layout.name,
    layers: layers.map((layer) => ({ ...shapes.get(layer.index), ...layer })),
    budgetBytes: arenaBytes + (described?.fixedBytes ?? 0),
    cache: { ...cacheSettings(options), repack: options.wire !== "exact" },
    stage: described,
    promptCache: stage && reuse.promptCache && { ...reuse.promptCache, diskLimitBytes: worker.config?.diskBytes ?? 0 },
  };
}
