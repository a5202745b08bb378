import type { ExpertLayer } from "../../models/layout.js";
import type { Memory } from "./arenas.js";
import { decodeCost, type Reading } from "./decode-cost.js";
import { directCost } from "./direct-cost.js";
import { DEFAULT_PROMPT_TOKENS, layerBytes, type NodeFacts, type Problem, sum } from "./facts.js";
import { cacheHitRate, READS_PER_MISS } from "./hit-rate.js";
import { batchCost, callMs, DETOUR_MS, type LayerCost, touchedBytes, wireBytesOf } from "./layer-cost.js";
import type { Placement } from "./placement.js";
import { ownersOf, type Shares, shareBytes, sharesOf } from "./shares.js";

/** llama.cpp's micro-batch. */
const MAX_BATCH_ROWS = 512;

export interface Prediction {
  /** For all conversations together. */
  decodeTokensPerSec: number;
  prefillTokensPerSec: number;
  /** The rest is for decode. A hit is an expert that a slot cache holds: not one read ahead, nor one of a whole layer. */
  hitRate: number;
  diskBytesPerToken: number;
  wireBytesPerToken: number;
  roundTripsPerToken: number;
  /** For each node. `workShare` is the part of all expert work that it does. */
  nodes: { workShare: number; hitRate: number; diskBytesPerToken: number }[];
}

const usedBytes = (layer: ExpertLayer): number => layer.expertsUsed * layer.bytesPerExpert;

export function sparsityOf(layers: ExpertLayer[]): number {
  return sum(layers.map(layerBytes)) / sum(layers.map(usedBytes));
}

export function predictShares(problem: Problem, shares: Shares, { whole, arenaBytes }: Memory): Prediction {
  const { layout, nodes, promptTokens = DEFAULT_PROMPT_TOKENS, sequences = 1, batchRows = MAX_BATCH_ROWS } = problem;
  const rows = promptTokens / Math.ceil(promptTokens / batchRows);
  const cached = shares.map((row, at) => (whole[at] ? [] : row));
  const resident = nodes.map((_, node) => Math.min(1, (arenaBytes[node] || 1) / shareBytes(layout, cached, node)));
  const sparsity = sparsityOf(layout.layers);
  const hitRates = resident.map((part) => cacheHitRate(part, sparsity));

  const wholeLayers = layout.layers.filter((_, at) => whole[at]);
  const direct = directCost(problem, wholeLayers, { contextTokens: promptTokens, rows });
  const reading: Reading = { hitRates, headStartMs: direct.decodeMs / layout.blockCount };
  const decode: LayerCost = { ms: direct.decodeMs, wireBytes: 0, trips: 0 };
  let { prefillMs } = direct;
  const priced = new Map<readonly number[], Map<string, [LayerCost, LayerCost]>>();
  for (const [at, layer] of layout.layers.entries()) {
    const row = shares[at];
    if (!row || whole[at]) continue;
    const shape = `${layer.expertCount} ${layer.expertsUsed} ${layer.bytesPerExpert}`;
    const byShape = priced.get(row) ?? new Map<string, [LayerCost, LayerCost]>();
    const costs = byShape.get(shape) ?? [
      sequences > 1
        ? batchCost(problem, layer, row, hitRates, sequences, reading.headStartMs)
        : decodeCost(problem, layer, row, reading),
      batchCost(problem, layer, row, resident, rows),
    ];
    priced.set(row, byShape.set(shape, costs));
    decode.ms += costs[0].ms;
    decode.wireBytes += costs[0].wireBytes;
    decode.trips += costs[0].trips;
    prefillMs += costs[1].ms;
  }

  const usedOn = (table: Shares, node: number): number =>
    sum(layout.layers.map((layer, at) => (table[at]?.[node] ?? 0) * usedBytes(layer)));
  const missedBytes = hitRates.map((hitRate, node) => usedOn(cached, node) * (1 - hitRate));
  const tokenBytes = sum(layout.layers.map(usedBytes));
  // Conversations in one step share some of their reads.
  const reads =
    (READS_PER_MISS * sum(layout.layers.map((layer) => touchedBytes(layer, sequences)))) /
    (sequences * tokenBytes || 1);
  return {
    decodeTokensPerSec: (1000 * sequences) / decode.ms,
    prefillTokensPerSec: (1000 * rows) / prefillMs,
    hitRate: 1 - sum(missedBytes) / (tokenBytes - sum(wholeLayers.map(usedBytes)) || 1),
    diskBytesPerToken: reads * sum(missedBytes),
    wireBytesPerToken: decode.wireBytes / sequences,
    roundTripsPerToken: decode.trips / sequences,
    nodes: missedBytes.map((missed, node) => ({
      workShare: usedOn(shares, node) / tokenBytes,
      hitRate: hitRates[node] ?? 1,
      diskBytesPerToken: reads * missed,
    })),
  };
}

/** Prices any placement of the problem's model on its nodes. */
export function predict(problem: Problem, placement: Placement): Prediction {
  return predictShares(problem, sharesOf(ownersOf(problem.layout, placement), problem.nodes.length), {
    whole: placement.layers.map((layer) => layer.kind === "whole"),
    arenaBytes: placement.nodes.map((node) => node.arenaBytes),
  });
}

/**
 * A smooth stand-in for the search: the time that a node needs for `share` of an average layer, while it serves
 * `servedBytes` of experts in all from a cache of `cacheBytes`.
 */
export type Estimate = (node: number, share: number, servedBytes: number, cacheBytes: number) => number;

export function estimator(problem: Problem): Estimate {
  const { layers } = problem.layout;
  const sparsity = sparsityOf(layers);
  const meanBytes = sum(layers.map(usedBytes)) / layers.length;
  const meanUsed = sum(layers.map((layer) => layer.expertsUsed)) / layers.length;
  return (node, share, servedBytes, cacheBytes) => {
    const facts = problem.nodes[node] as NodeFacts;
    const missRate = 1 - cacheHitRate(cacheBytes / servedBytes, sparsity);
    const computeSec = 1 / facts.computeBytesPerSec;
    const diskSec = missRate / facts.diskBytesPerSec;
    // Misses come unevenly, so reads and compute overlap only in part.
    const workMs = 1000 * share * meanBytes * Math.hypot(computeSec, diskSec);
    return workMs + (node === 0 ? 0 : DETOUR_MS + callMs(facts, wireBytesOf(problem, 1, share * meanUsed)));
  };
}
