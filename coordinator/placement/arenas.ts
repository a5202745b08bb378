import { layerBytes, type Problem, sum } from "./facts.js";
import { minimumArenaBytes } from "./minimum-arena.js";
import { type Shares, shareBytes } from "./shares.js";

/** How the nodes' memory is spent. */
export interface Memory {
  /** For each layer, whether it stays whole on the coordinator. */
  whole: boolean[];
  /** For each node. */
  arenaBytes: number[];
}

/**
 * Spends the budgets on `held`, the shares with replicas included. The coordinator's own layers stay whole only if
 * they fit beside its part of the others; otherwise one cache for all of them hits more often.
 */
export function spendMemory(
  { layout, nodes, capacity }: Problem,
  held: Shares,
  floorBytes = minimumArenaBytes(layout.layers),
): Memory {
  const { layers } = layout;
  if (capacity !== undefined) {
    const slotBytes = layers.map((layer) => Math.min(capacity, layer.expertCount) * layer.bytesPerExpert);
    const arenaBytes = nodes.map((_, node) => sum(slotBytes.filter((_, at) => node === 0 || held[at]?.[node])));
    return { whole: layers.map(() => false), arenaBytes };
  }
  const budgetBytes = nodes[0]?.budgetBytes ?? 0;
  const alone = held.map((row) => row.every((share, node) => node === 0 || share === 0));
  const aloneBytes = sum(layers.filter((_, at) => alone[at]).map(layerBytes));
  const neededBytes = alone.every(Boolean)
    ? aloneBytes
    : Math.max(shareBytes(layout, held, 0), aloneBytes + floorBytes);
  const keepsWhole = neededBytes <= budgetBytes;
  const wholeBytes = keepsWhole ? aloneBytes : 0;
  const shardedBytes = sum(layers.map(layerBytes)) - wholeBytes;
  const arenaBytes = nodes.map((facts, node) => {
    // The coordinator's spare budget serves failover, when any expert may fall to it.
    const usefulBytes = node === 0 ? shardedBytes : shareBytes(layout, held, node);
    const roomBytes = facts.budgetBytes - (node === 0 ? wholeBytes : 0);
    return usefulBytes === 0 ? 0 : Math.min(roomBytes, Math.max(usefulBytes, floorBytes));
  });
  return { whole: alone.map((own) => own && keepsWhole), arenaBytes };
}
