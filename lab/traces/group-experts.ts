import { NO_EXPERT } from "../../native/routing.js";
import type { Trace } from "./trace.js";

/** How much an uneven load counts against a grouping. Both are in squared experts a token. */
const BALANCE_WEIGHT = 0.25;
/** A smaller gain is chance, and not worth sending two experts for. */
const MIN_GAIN = 0.002;
const MAX_PASSES = 12;

/** How one layer's experts fire. */
export interface Firing {
  /** For each expert, the fraction of tokens that use it. */
  uses: Float64Array;
  /** For each two experts, how much more often they fire together than chance would have it. */
  together: Float64Array;
}

export function firingOf({ prompts, layers, experts, k }: Trace, layer: number): Firing {
  const uses = new Float64Array(experts);
  const together = new Float64Array(experts * experts);
  let tokens = 0;
  for (const { topk } of prompts) {
    for (let first = layer * k; first < topk.length; first += layers * k) {
      if (topk[first] === NO_EXPERT) continue;
      tokens++;
      const chosen = topk.subarray(first, first + k);
      for (const a of chosen) {
        uses[a] = (uses[a] as number) + 1;
        for (const b of chosen) together[a * experts + b] = (together[a * experts + b] as number) + 1;
      }
    }
  }
  const fractions = uses.map((count) => count / Math.max(1, tokens));
  const excess = together.map((count, at) => {
    const [a, b] = [Math.floor(at / experts), at % experts];
    return a === b ? 0 : count / Math.max(1, tokens) - (fractions[a] as number) * (fractions[b] as number);
  });
  return { uses: fractions, together: excess };
}

/**
 * Swaps experts between nodes while that brings those that fire together onto one node, or brings each node's load
 * nearer to its part of the experts. Every node keeps its number of experts, and of replicas.
 */
export function groupExperts(given: number[][], { uses, together }: Firing): number[][] {
  const owners = [...given];
  const count = owners.length;
  const nodeOf = (expert: number): number => owners[expert]?.[0] ?? 0;
  const meanUse = uses.reduce((total, use) => total + use, 0) / count;
  /** For each node: how each expert fires with those that it has, and its load above the mean. */
  const nodes = new Map<number, { pull: Float64Array; excess: number }>();
  const stateOf = (expert: number): { pull: Float64Array; excess: number } => {
    const state = nodes.get(nodeOf(expert)) ?? { pull: new Float64Array(count), excess: 0 };
    nodes.set(nodeOf(expert), state);
    return state;
  };
  const account = (expert: number, sign: number): void => {
    const state = stateOf(expert);
    state.excess += sign * ((uses[expert] as number) - meanUse);
    for (let other = 0; other < count; other++) {
      state.pull[other] = (state.pull[other] as number) + sign * (together[expert * count + other] as number);
    }
  };
  const gainOf = (a: number, b: number): number => {
    const [from, to] = [stateOf(a), stateOf(b)];
    if (from === to) return 0;
    const pulls = (to.pull[a] as number) - (from.pull[a] as number) + (from.pull[b] as number) - (to.pull[b] as number);
    const moved = (uses[a] as number) - (uses[b] as number);
    return (
      2 * (pulls - 2 * (together[a * count + b] as number) - BALANCE_WEIGHT * moved * (to.excess - from.excess + moved))
    );
  };

  for (const expert of owners.keys()) account(expert, 1);
  for (let pass = 0, swapped = nodes.size > 1; swapped && pass < MAX_PASSES; pass++) {
    swapped = false;
    for (const a of owners.keys()) {
      let [best, bestGain] = [-1, MIN_GAIN];
      for (let b = 0; b < count; b++) {
        const gain = gainOf(a, b);
        if (gain > bestGain) [best, bestGain] = [b, gain];
      }
      if (best < 0) continue;
      for (const expert of [a, best]) account(expert, -1);
      [owners[a], owners[best]] = [owners[best] as number[], owners[a] as number[]];
      for (const expert of [a, best]) account(expert, 1);
      swapped = true;
    }
  }
  return owners;
}
