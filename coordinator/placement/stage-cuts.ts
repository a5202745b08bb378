import { sum } from "../../core/statistics.js";
import { CPU_BLOCK_MS, cacheHitRate, sparsityOf } from "./cost-model.js";
import type { NodeFacts } from "./facts.js";
import { hopMs } from "./hops.js";
import { DETOUR_MS } from "./layer-cost.js";
import type { Stage } from "./placement.js";
import { type StageProblem, sizer, stageBudget } from "./stage-memory.js";

/** The weight of even stages against a short way through them: from a tie-break to nearly all that counts. */
const EVENNESS = [0.01, 0.3, 1, 4, 50];

export interface CutSearch {
  /** The workers that may be used, in pipeline order. */
  workers: number[];
  everyWorker: boolean;
  /** The ascending block numbers at which a stage may start or end, 0 and the block count included. */
  points: number[];
}

/** A quick stand-in for the cost model: a node's time for one token between two points, or Infinity if they do not fit. */
function stageTimes(problem: StageProblem, line: number[], points: number[]): Float64Array[] {
  const { layout, nodes } = problem;
  const [sizeOf, budgetOf, sparsity] = [sizer(problem), stageBudget(problem), sparsityOf(layout.layers)];
  const tables = line.map(() => new Float64Array(points.length ** 2).fill(Number.POSITIVE_INFINITY));
  for (const [from, first] of points.entries()) {
    for (let to = from; to < points.length; to++) {
      const size = sizeOf(first, points[to] ?? first);
      for (const [at, node] of line.entries()) {
        const budgetBytes = budgetOf(node, size);
        if (budgetBytes === undefined) continue;
        const { computeBytesPerSec, diskBytesPerSec, cpuThreads } = nodes[node] as NodeFacts;
        const streams = budgetBytes < size.expertBytes;
        const missedBytes = streams ? size.usedBytes * (1 - cacheHitRate(budgetBytes / size.expertBytes, sparsity)) : 0;
        const readBytes = size.denseBytes + size.usedBytes + missedBytes + (node === 0 ? layout.outputBytes : 0);
        const fixedMs = size.blocks * ((cpuThreads > 0 ? CPU_BLOCK_MS : 0) + (streams ? DETOUR_MS : 0));
        const workMs = 1000 * Math.hypot(readBytes / computeBytesPerSec, missedBytes / diskBytesPerSec);
        (tables[at] as Float64Array)[from * points.length + to] = fixedMs + workMs;
      }
    }
  }
  return tables;
}

/** The ranges, one for each of `count` nodes in a row, with the lowest total price. They may be empty. */
function cheapest(
  count: number,
  size: number,
  price: (at: number, from: number, to: number) => number,
): number[] | undefined {
  let best = Array.from({ length: size }, (_, to) => (to === 0 ? 0 : Number.POSITIVE_INFINITY));
  const starts = Array.from({ length: count }, (_, at) => {
    const before = best;
    const start = before.map(() => 0);
    best = before.map((_, to) => {
      let lowest = Number.POSITIVE_INFINITY;
      for (let from = 0; from <= to; from++) {
        const total = (before[from] ?? 0) + price(at, from, to);
        if (total < lowest) [lowest, start[to]] = [total, from];
      }
      return lowest;
    });
    return start;
  });
  if (!Number.isFinite(best.at(-1))) return undefined;
  const bounds = [size - 1];
  for (const start of starts.reverse()) bounds.unshift(start[bounds[0] ?? 0] ?? 0);
  return bounds;
}

/** Ways to cut the model that fit the nodes, each with at least one worker. The coordinator is last. */
export function stageCuts(problem: StageProblem, { workers, everyWorker, points }: CutSearch): Stage[][] {
  const line = [...workers, 0];
  const times = stageTimes(problem, line, points);
  // A worker brings a hop in and a hop out, in place of the one that passed it by.
  const passingMs = Math.min(...workers.map((node) => hopMs(problem, 0, node, 1)));
  const addedMs = line.map((node) => node && 2 * hopMs(problem, 0, node, 1) - passingMs);
  const cut = (evenness: number): { stages: Stage[]; ms: number } | undefined => {
    const workMs = (at: number, from: number, to: number): number => times[at]?.[from * points.length + to] ?? 0;
    const bounds = cheapest(line.length, points.length, (at, from, to) => {
      if (from === to && line[at] !== 0 && !everyWorker) return 0;
      const ms = workMs(at, from, to);
      return (addedMs[at] ?? 0) + ms + (evenness && evenness * ms * ms);
    });
    if (!bounds) return undefined;
    const ranges = line.map((node, at) => ({ node, at, from: bounds[at] ?? 0, to: bounds[at + 1] ?? 0 }));
    const used = ranges.filter(({ node, from, to }) => node === 0 || from < to);
    return {
      stages: used.map(({ node, from, to }) => ({ node, first: points[from] ?? 0, end: points[to] ?? 0 })),
      ms: sum(used.map(({ at, from, to }) => workMs(at, from, to))),
    };
  };
  const shortest = cut(0);
  if (!shortest) return [];
  const found = EVENNESS.flatMap((evenness) => cut(evenness / shortest.ms) ?? []).map(({ stages }) => stages);
  return [...new Map(found.map((stages) => [JSON.stringify(stages), stages])).values()].filter((s) => s.length > 1);
}
