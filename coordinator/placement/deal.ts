import { sum } from "../../core/statistics.js";
import type { ModelLayout } from "../../models/layout.js";
import type { NodeFacts, Problem } from "./facts.js";
import { type Fractions, fractionsOf, type Owners, shareBytes } from "./placement.js";

function mix(value: number): number {
  let bits = Math.imul(value ^ (value >>> 16), 0x85ebca6b);
  bits = Math.imul(bits ^ (bits >>> 13), 0xc2b2ae35);
  return bits ^ (bits >>> 16);
}

/** A number between 0 and 1 that looks random, and is the same for the same integers on every machine. */
export function scatter(seed: number, first: number, second: number): number {
  return ((mix(mix(mix(seed + 0x9e3779b9) + first) + second) >>> 0) + 0.5) / 2 ** 32;
}

export function seedOf(text: string): number {
  return [...text].reduce((seed, character) => mix(seed + (character.codePointAt(0) ?? 0)), 1);
}

/** How many experts a node's total may stray from its fraction, to spare it a move. */
export const QUOTA_SLACK = 2;
const EPSILON = 1e-9;

/**
 * Turns fractions into whole numbers of experts, for each layer and node. What rounding takes from a node in one layer
 * is owed to it in the next, and no node with a fraction ends with nothing.
 */
export function quotasOf(layout: ModelLayout, fractions: Fractions, previous?: Fractions): number[][] {
  const owed = (fractions[0] ?? []).map(() => 0);
  const quotas = layout.layers.map(({ expertCount }, at) => {
    const exact = (fractions[at] ?? []).map((fraction) => fraction * expertCount);
    const counts = exact.map((count) => Math.floor(count + EPSILON));
    const claims = exact.flatMap((count, node) => {
      const floor = counts[node] ?? 0;
      owed[node] = (owed[node] ?? 0) + count - floor;
      const holdsMore = (previous?.[at]?.[node] ?? 0) * expertCount > floor + 0.5;
      return count - floor > EPSILON ? [{ node, claim: (owed[node] ?? 0) + (holdsMore ? QUOTA_SLACK : 0) }] : [];
    });
    for (const { node } of claims.sort((a, b) => b.claim - a.claim).slice(0, expertCount - sum(counts))) {
      counts[node] = (counts[node] ?? 0) + 1;
      owed[node] = (owed[node] ?? 0) - 1;
    }
    return counts;
  });

  const totalOf = (node: number): number => sum(quotas.map((counts) => counts[node] ?? 0));
  for (const node of owed.keys()) {
    if (totalOf(node) > 0 || !fractions.some((row) => row[node])) continue;
    const totals = owed.map((_, other) => totalOf(other));
    const richest = totals.indexOf(Math.max(...totals));
    const counts =
      quotas.find((row, at) => row[richest] && fractions[at]?.[node]) ?? quotas.find((row) => row[richest]);
    if (!counts) continue;
    counts[richest] = (counts[richest] ?? 0) - 1;
    counts[node] = 1;
  }
  return quotas;
}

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

/** One owner for each expert, moving as few as the fractions allow. */
export function dealExperts({ layout, nodes }: Problem, fractions: Fractions, previous?: Owners): Owners {
  const affinityIn = affinities(nodes);
  const quotas = quotasOf(layout, fractions, previous && fractionsOf(previous, nodes.length));
  return layout.layers.map((layer, at) => {
    const holders = previous?.[at] ?? Array.from({ length: layer.expertCount }, () => []);
    return deal(quotas[at] ?? [], holders, affinityIn(layer.index)).map((node) => [node]);
  });
}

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
  const fractions = fractionsOf(owners, nodes.length);
  const ownBytes = nodes.map((_, node) => shareBytes(layout, fractions, node));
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
