import { sum } from "../../core/statistics.js";
import type { ModelLayout } from "../../models/layout.js";
import { layerBytes } from "./facts.js";

/** Which node computes which expert. Nodes are numbered as in `nodes`; 0 is the coordinator. */
export interface Placement {
  kind: "local" | "layers" | "striped" | "stages" | "file";
  /** Why it was chosen, as a sentence for the user. */
  reason: string;
  nodes: PlacedNode[];
  /** One for each of the model's expert layers, in order. */
  layers: LayerPlacement[];
  /** Only for the kind "stages". In pipeline order, they cover all blocks; the coordinator's is last. */
  stages?: Stage[] | undefined;
}

/** The blocks from `first` up to but not including `end`, with their attention. The coordinator's may be empty. */
export interface Stage {
  node: number;
  first: number;
  end: number;
}

export interface PlacedNode {
  name: string;
  /**
   * Memory for its slot cache; 0 for a worker that is left out. The coordinator's whole layers are not in it.
   * If any layer is sharded, the coordinator's holds at least `minimumArenaBytes`, for failover.
   * With stages, the coordinator has no such floor, and a worker's is its memory for experts, in slots or whole.
   */
  arenaBytes: number;
}

export type LayerPlacement =
  /** llama.cpp keeps the layer on the coordinator, with no detour. */
  | { kind: "whole"; index: number }
  /** For each expert, its owners in the order to try. The coordinator is always the last resort, listed or not. */
  | { kind: "sharded"; index: number; owners: number[][] };

/** The experts that a node must be able to serve, replicas included. Layers where it has none are left out. */
export function expertsOf(placement: Placement, node: number): { index: number; experts: number[] }[] {
  return placement.layers.flatMap((layer) => {
    if (layer.kind === "whole") return [];
    const experts = layer.owners.flatMap((owners, expert) => (owners.includes(node) ? [expert] : []));
    return experts.length > 0 ? [{ index: layer.index, experts }] : [];
  });
}

/** For each layer, for each expert: its owners in the order to try. */
export type Owners = number[][][];

/**
 * For each layer, for each node: the part of the experts that it is first to compute. Placements are compared in this
 * form, before single experts are dealt out. Layers that are alike should share one row: it is then priced once.
 */
export type Fractions = (readonly number[])[];

export function ownersOf(layout: ModelLayout, placement: Placement): Owners {
  return placement.layers.map((layer, at) =>
    layer.kind === "sharded" ? layer.owners : Array.from({ length: layout.layers[at]?.expertCount ?? 0 }, () => [0]),
  );
}

/** An expert with no owner is in nobody's share. */
export function fractionsOf(owners: Owners, nodeCount: number): Fractions {
  return owners.map((experts) => {
    const counts = new Array<number>(nodeCount).fill(0);
    for (const [first] of experts) if (first !== undefined) counts[first] = (counts[first] ?? 0) + 1;
    return counts.map((count) => count / experts.length);
  });
}

/** The row of a layer that one node has to itself. */
export function onlyOn(node: number, nodeCount: number): number[] {
  return Array.from({ length: nodeCount }, (_, other) => Number(other === node));
}

/** The experts of the layers that stay whole on the coordinator. */
export function wholeBytes(layout: ModelLayout, placement: Pick<Placement, "layers">): number {
  return sum(layout.layers.filter((_, at) => placement.layers[at]?.kind === "whole").map(layerBytes));
}

export function shareBytes(layout: ModelLayout, fractions: Fractions, node: number): number {
  return Math.round(sum(layout.layers.map((layer, at) => (fractions[at]?.[node] ?? 0) * layerBytes(layer))));
}

/** Whether a node must read experts again for each chunk. */
export function streams(layout: ModelLayout, placement: Placement, node: number): boolean {
  const bytesOf = new Map(layout.layers.map((layer) => [layer.index, layer.bytesPerExpert]));
  const share = expertsOf(placement, node).map(({ index, experts }) => experts.length * (bytesOf.get(index) ?? 0));
  return sum(share) > (placement.nodes[node]?.arenaBytes ?? 0);
}
