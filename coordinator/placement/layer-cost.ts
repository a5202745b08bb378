import type { ExpertLayer } from "../../models/layout.js";
import { scatter } from "./deal.js";
import type { NodeFacts, Problem } from "./facts.js";

/** What a call to a worker takes beyond an echo: frames, and the hops between threads on both ends. */
const CALL_MS = 0.7;
/** The part of it that the coordinator cannot overlap with its other calls. */
export const SERIAL_CALL_MS = 0.2;
/** ggml's threads spin at barriers. With more of them than cores, one waits out another's time slice. */
const CROWDED_MS = 3;
/** Leaving llama.cpp's graph for a sharded layer, and coming back. */
export const DETOUR_MS = 0.13;

export interface LayerCost {
  ms: number;
  wireBytes: number;
  /** The chance that any worker is called. */
  trips: number;
}

/** What one node does in one layer. */
export interface Work {
  node: number;
  /** Rows sent to it, and (row, expert) pairs that it computes. */
  rows: number;
  pairs: number;
  computeMs: number;
  diskMs: number;
  /** Compute that cannot start before the last read has ended. */
  tailMs: number;
}

export function wireBytesOf({ layout, wire }: Problem, rows: number, pairs: number): number {
  return layout.width * (wire === "exact" ? 4 * (rows + pairs) : 2 * (rows + rows));
}

export function callMs(facts: NodeFacts, wireBytes: number): number {
  return CALL_MS + facts.roundTripMs + (1000 * wireBytes) / facts.linkBytesPerSec;
}

/** The distinct experts that `rows` evenly routed tokens use. */
export function touchedBytes({ expertCount, expertsUsed, bytesPerExpert }: ExpertLayer, rows: number): number {
  return expertCount * (1 - (1 - expertsUsed / expertCount) ** rows) * bytesPerExpert;
}

/** A batch is bound by reading its weights once, or by applying them to each row. */
export function batchMs(facts: NodeFacts, readBytes: number, appliedBytes: number): number {
  return 1000 * Math.max(readBytes / facts.computeBytesPerSec, appliedBytes / facts.prefillBytesPerSec);
}

/** All nodes start at once and the slowest decides. Nodes of one machine queue for its cores and its disk. */
export function costOfWork(problem: Problem, works: Work[], headStartMs = 0): LayerCost {
  let slowestMs = 0;
  let wireBytes = 0;
  let fastestLink = 1;
  let calls = 0;
  for (const work of works) {
    const facts = problem.nodes[work.node] as NodeFacts;
    let coresMs = 0;
    let diskMs = 0;
    let load = 0;
    for (const other of works) {
      const neighbour = problem.nodes[other.node] as NodeFacts;
      if (neighbour.machine !== facts.machine) continue;
      coresMs += other.computeMs * neighbour.machineShare;
      diskMs += other.diskMs;
      load += neighbour.cpuThreads > 0 ? neighbour.machineShare : 0;
    }
    // A layer is too short for the system to even out its threads: three on two cores take as long as four.
    if (load > 1) coresMs *= Math.ceil(load - 1e-9) / load;
    let ms = Math.max(work.computeMs, coresMs, work.diskMs > 0 ? diskMs - headStartMs + work.tailMs : 0);
    if (facts.cpuThreads > 1 && load > 1 + 1e-9) ms += CROWDED_MS;
    if (work.node > 0) {
      const bytes = wireBytesOf(problem, work.rows, work.pairs);
      ms += callMs(facts, bytes);
      wireBytes += bytes;
      fastestLink = Math.max(fastestLink, facts.linkBytesPerSec);
      calls++;
    }
    slowestMs = Math.max(slowestMs, ms);
  }
  // Every frame also passes the coordinator's one link.
  const ms = Math.max(slowestMs, (1000 * wireBytes) / fastestLink) + Math.max(0, calls - 1) * SERIAL_CALL_MS;
  return { ms: DETOUR_MS + ms, wireBytes, trips: Math.min(1, calls) };
}

/** The cost of a sharded layer for a batch of `rows`, in which each node reads what it lacks of the experts touched. */
export function batchCost(
  problem: Problem,
  layer: ExpertLayer,
  row: readonly number[],
  resident: number[],
  rows: number,
  headStartMs = 0,
): LayerCost {
  const { expertCount, expertsUsed, bytesPerExpert } = layer;
  const touched = touchedBytes(layer, rows);
  const works = problem.nodes.flatMap((facts, node): Work[] => {
    const fraction = row[node] ?? 0;
    if (fraction === 0) return [];
    const pairs = rows * expertsUsed * fraction;
    const computeMs = batchMs(facts, touched * fraction, pairs * bytesPerExpert);
    const diskMs = (1000 * touched * fraction * (1 - (resident[node] ?? 1))) / facts.diskBytesPerSec;
    const tailMs = computeMs / Math.max(1, fraction * expertCount);
    return [{ node, rows: rows * (1 - (1 - fraction) ** expertsUsed), pairs, computeMs, diskMs, tailMs }];
  });
  return costOfWork(problem, works, headStartMs);
}

/** A layer's mean cost over this many tokens is good to a few percent. */
const SAMPLE_COUNT = 384;

/** A chosen expert: its place among the layer's experts, from 0 to 1, and the draw that decides whether it hits. */
type Choice = { place: number; luck: number };

const samplesByShape = new Map<string, Choice[][]>();

/** The same tokens price every placement, so chance favours none. Each token's picks are sorted by place. */
export function routedTokens({ expertCount, expertsUsed }: ExpertLayer): Choice[][] {
  const shape = `${expertCount} ${expertsUsed}`;
  const samples =
    samplesByShape.get(shape) ??
    Array.from({ length: SAMPLE_COUNT }, (_, token) => {
      const experts = new Set<number>();
      for (let draw = 0; experts.size < Math.min(expertsUsed, expertCount); draw++) {
        experts.add(Math.floor(scatter(1, token, draw) * expertCount));
      }
      const picks = [...experts].map((expert, rank) => ({
        place: (expert + scatter(2, token, rank)) / expertCount,
        luck: scatter(3, token, rank),
      }));
      return picks.sort((a, b) => a.place - b.place);
    });
  samplesByShape.set(shape, samples);
  return samples;
}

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
  const lastOwner = row.findLastIndex((fraction) => fraction > 0);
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
