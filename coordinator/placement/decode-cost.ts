import type { ExpertLayer } from "../../models/layout.js";
import type { NodeFacts, Problem } from "./facts.js";
import { costOfWork, type LayerCost, type Work } from "./layer-cost.js";
import { routedTokens } from "./routed-tokens.js";

export interface Reading {
  /** For each node. */
  hitRates: number[];
  /** Experts are guessed a layer ahead, so their reads start this long before they are needed. */
  headStartMs: number;
}

function workOf({ nodes }: Problem, layer: ExpertLayer, node: number, pairs: number, misses: number): Work {
  const { computeBytesPerSec, diskBytesPerSec } = nodes[node] as NodeFacts;
  const expertMs = (1000 * layer.bytesPerExpert) / computeBytesPerSec;
  const diskMs = (1000 * misses * layer.bytesPerExpert) / diskBytesPerSec;
  // Writing an expert to memory takes the bandwidth that computing with it does.
  return { node, rows: 1, pairs, computeMs: (pairs + misses) * expertMs, diskMs, tailMs: expertMs };
}

/** The chances of 0 to `count` misses among that many experts. */
function missOdds(count: number, hitRate: number): number[] {
  let ways = 1;
  return Array.from({ length: count + 1 }, (_, misses) => {
    if (misses > 0) ways *= (count - misses + 1) / misses;
    return ways * (1 - hitRate) ** misses * hitRate ** (count - misses);
  });
}

/** The mean cost of a sharded layer for one token: exact if one node has the layer, else over a sample of tokens. */
export function decodeCost(
  problem: Problem,
  layer: ExpertLayer,
  row: readonly number[],
  { hitRates, headStartMs }: Reading,
): LayerCost {
  const mean: LayerCost = { ms: 0, wireBytes: 0, trips: 0 };
  const add = (works: Work[], odds: number): void => {
    const cost = costOfWork(problem, works, headStartMs);
    mean.ms += odds * cost.ms;
    mean.wireBytes += odds * cost.wireBytes;
    mean.trips += odds * cost.trips;
  };
  const lastOwner = row.findLastIndex((share) => share > 0);
  if (row[lastOwner] === 1) {
    for (const [misses, odds] of missOdds(layer.expertsUsed, hitRates[lastOwner] ?? 1).entries()) {
      add([workOf(problem, layer, lastOwner, layer.expertsUsed, misses)], odds);
    }
    return mean;
  }
  const tokens = routedTokens(layer);
  for (const picks of tokens) {
    const works: Work[] = [];
    let node = -1;
    let reach = 0;
    let pairs = 0;
    let misses = 0;
    for (const { place, luck } of picks) {
      if (pairs > 0 && reach <= place && node < lastOwner) {
        works.push(workOf(problem, layer, node, pairs, misses));
        pairs = misses = 0;
      }
      while (reach <= place && node < lastOwner) reach += row[++node] ?? 0;
      pairs++;
      if (luck >= (hitRates[node] ?? 1)) misses++;
    }
    works.push(workOf(problem, layer, node, pairs, misses));
    add(works, 1 / tokens.length);
  }
  return mean;
}
