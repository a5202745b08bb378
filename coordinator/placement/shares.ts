import type { ModelLayout } from "../../models/layout.js";
import { layerBytes, sum } from "./facts.js";
import type { Placement } from "./placement.js";

/** For each layer, for each expert: its owners in the order to try. */
export type Owners = number[][][];

/**
 * For each layer, for each node: the part of the experts that it is first to compute. Placements are compared in this
 * form, before single experts are dealt out. Layers that are alike should share one row: it is then priced once.
 */
export type Shares = (readonly number[])[];

export function ownersOf(layout: ModelLayout, placement: Placement): Owners {
  return placement.layers.map((layer, at) =>
    layer.kind === "sharded" ? layer.owners : Array.from({ length: layout.layers[at]?.expertCount ?? 0 }, () => [0]),
  );
}

/** An expert with no owner is in nobody's share. */
export function sharesOf(owners: Owners, nodeCount: number): Shares {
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

export function shareBytes(layout: ModelLayout, shares: Shares, node: number): number {
  return Math.round(sum(layout.layers.map((layer, at) => (shares[at]?.[node] ?? 0) * layerBytes(layer))));
}
