import type { ModelLayout } from "../../models/layout.js";
import { sum } from "./facts.js";
import type { Shares } from "./shares.js";

/** How many experts a node's total may stray from its share, to spare it a move. */
export const QUOTA_SLACK = 2;
const EPSILON = 1e-9;

/**
 * Turns shares into whole numbers of experts, for each layer and node. What rounding takes from a node in one layer
 * is owed to it in the next, and no node with a share ends with nothing.
 */
export function quotasOf(layout: ModelLayout, shares: Shares, previous?: Shares): number[][] {
  const owed = (shares[0] ?? []).map(() => 0);
  const quotas = layout.layers.map(({ expertCount }, at) => {
    const exact = (shares[at] ?? []).map((share) => share * expertCount);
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
    if (totalOf(node) > 0 || !shares.some((row) => row[node])) continue;
    const totals = owed.map((_, other) => totalOf(other));
    const richest = totals.indexOf(Math.max(...totals));
    const counts = quotas.find((row, at) => row[richest] && shares[at]?.[node]) ?? quotas.find((row) => row[richest]);
    if (!counts) continue;
    counts[richest] = (counts[richest] ?? 0) - 1;
    counts[node] = 1;
  }
  return quotas;
}
