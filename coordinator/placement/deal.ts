import type { NodeFacts, Problem } from "./facts.js";
import { quotasOf } from "./quotas.js";
import { scatter, seedOf } from "./scatter.js";
import { type Owners, type Shares, sharesOf } from "./shares.js";

/** How strongly a node is drawn to an item. It depends on the node's identity, never on its place in the list. */
export type Affinity = (node: number, item: number) => number;

export function affinities(nodes: NodeFacts[]): (round: number) => Affinity {
  const seeds = nodes.map((node) => seedOf(node.key));
  return (round) => (node, item) => scatter(seeds[node] ?? 0, round, item);
}

/**
 * Gives each item to a node, `quotas[node]` to each. An item stays with one of its `holders` while that one's quota
 * allows. The rest go by weighted rendezvous hashing, which keeps most in place even when no holders are known.
 */
export function deal(quotas: readonly number[], holders: (readonly number[])[], affinity: Affinity): number[] {
  const room = [...quotas];
  const dealt = holders.map(() => -1);
  const give = (item: number, node: number | undefined): void => {
    if (node === undefined || dealt[item] !== -1 || !room[node]) return;
    dealt[item] = node;
    room[node] = (room[node] ?? 0) - 1;
  };
  const ranks = Math.max(0, ...holders.map((nodes) => nodes.length));
  for (let rank = 0; rank < ranks; rank++) {
    for (const [item, nodes] of holders.entries()) give(item, nodes[rank]);
  }
  for (const item of holders.keys()) {
    if (dealt[item] !== -1) continue;
    let best: number | undefined;
    let bestScore = Number.NEGATIVE_INFINITY;
    for (let node = 0; node < room.length; node++) {
      if (!room[node]) continue;
      const score = Math.log(affinity(node, item)) / (quotas[node] ?? 1);
      if (score > bestScore) [best, bestScore] = [node, score];
    }
    give(item, best);
  }
  return dealt;
}

/** One owner for each expert, moving as few as the shares allow. */
export function dealExperts({ layout, nodes }: Problem, shares: Shares, previous?: Owners): Owners {
  const affinityIn = affinities(nodes);
  const quotas = quotasOf(layout, shares, previous && sharesOf(previous, nodes.length));
  return layout.layers.map((layer, at) => {
    const holders = previous?.[at] ?? Array.from({ length: layer.expertCount }, () => []);
    return deal(quotas[at] ?? [], holders, affinityIn(layer.index)).map((node) => [node]);
  });
}
