import { affinities } from "./deal.js";
import type { Problem } from "./facts.js";
import { type Owners, shareBytes, sharesOf } from "./shares.js";

/**
 * Gives each expert of a worker up to `count` more owners among `workers`, as their stores allow. One that already has
 * the expert comes first, and one that does no other work last.
 */
export function addReplicas(
  problem: Problem,
  owners: Owners,
  workers: number[],
  count: number,
  previous?: Owners,
): Owners {
  if (count === 0) return owners;
  const { layout, nodes } = problem;
  const shares = sharesOf(owners, nodes.length);
  const ownBytes = nodes.map((_, node) => shareBytes(layout, shares, node));
  const roomBytes = nodes.map((facts, node) => facts.storeBytes - (ownBytes[node] ?? 0));
  const affinityIn = affinities(nodes);
  return layout.layers.map(({ index, bytesPerExpert }, at) => {
    const affinity = affinityIn(-2 - index);
    return (owners[at] ?? []).map((first, expert) => {
      if (first[0] === 0) return first;
      const holders = previous?.[at]?.[expert] ?? [];
      const chosen = [...first];
      while (chosen.length <= count) {
        let best = 0;
        let bestScore = 0;
        for (const node of workers) {
          if (chosen.includes(node) || (roomBytes[node] ?? 0) < bytesPerExpert) continue;
          const score = affinity(node, expert) + (ownBytes[node] ? 1 : 0) + (holders.includes(node) ? 2 : 0);
          if (score > bestScore) [best, bestScore] = [node, score];
        }
        if (best === 0) break;
        chosen.push(best);
        roomBytes[best] = (roomBytes[best] ?? 0) - bytesPerExpert;
      }
      return chosen;
    });
  });
}
