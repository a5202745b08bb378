import type { NodeId } from "../../core/ids.js";
import type { Share } from "../../models/hashes/expert-hashes.js";
import type { BlockRange } from "../../models/outline.js";
import { COORDINATOR_NAME } from "../cluster/config.js";
import type { PlacedModel } from "../placement/place-model.js";
import { expertsOf } from "../placement/placement.js";

/** No worker's id looks like this. */
export const COORDINATOR = COORDINATOR_NAME as NodeId;

export interface TopologyNode {
  id: NodeId;
  name: string;
  /** Its number in the placement, in the engine's calls, and in every list of nodes that Titan prints. */
  index: number;
  /** Its memory for experts. The coordinator's whole layers, and the stages that it has taken over, are not in it. */
  arenaBytes: number;
  share: Share;
}

/** A stage that comes before the coordinator's own. */
export interface TopologyStage extends BlockRange {
  /** The worker that was given it. */
  worker: NodeId;
  /**
   * Present while the coordinator runs it in that worker's stead, with this much memory for its experts. With
   * `contextTokens`, it has room for only so much of the context. At 0, the stage is not loaded at all.
   */
  takeover?: { arenaBytes: number; contextTokens?: number } | undefined;
}

/** Who computes what. It is never changed, only replaced by one with a higher epoch. */
export interface Topology {
  epoch: number;
  /** What the planner chose, and why. Absent under `stock`. */
  placement: PlacedModel | undefined;
  /** The coordinator first. */
  nodes: ReadonlyMap<NodeId, TopologyNode>;
  /** In a token's order. Empty unless the model is cut into stages. */
  stages: readonly TopologyStage[];
}

/** `workers[i]` is the placement's node i + 1. */
export function topologyOf(placement: PlacedModel | undefined, workers: { id: NodeId; name: string }[]): Topology {
  const nodes = [{ id: COORDINATOR, name: COORDINATOR_NAME }, ...workers].map(({ id, name }, index) => ({
    id,
    name,
    index,
    arenaBytes: placement?.nodes[index]?.arenaBytes ?? 0,
    share: placement ? expertsOf(placement, index) : [],
  }));
  const stages = (placement?.stages ?? []).slice(0, -1);
  return {
    epoch: 0,
    placement,
    nodes: new Map(nodes.map((node) => [node.id, node])),
    stages: stages.map(({ node, first, end }) => ({ worker: (nodes[node] as TopologyNode).id, first, end })),
  };
}

/** The workers that have something to compute. */
export function workersInUse({ nodes, stages }: Topology): TopologyNode[] {
  const hasStage = (id: NodeId): boolean => stages.some(({ worker }) => worker === id);
  return [...nodes.values()].filter(({ id, share }) => id !== COORDINATOR && (share.length > 0 || hasStage(id)));
}
