import type { ExpertLayer } from "../../models/layout.js";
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
    const share = row[node] ?? 0;
    if (share === 0) return [];
    const pairs = rows * expertsUsed * share;
    const computeMs = batchMs(facts, touched * share, pairs * bytesPerExpert);
    const diskMs = (1000 * touched * share * (1 - (resident[node] ?? 1))) / facts.diskBytesPerSec;
    const tailMs = computeMs / Math.max(1, share * expertCount);
    return [{ node, rows: rows * (1 - (1 - share) ** expertsUsed), pairs, computeMs, diskMs, tailMs }];
  });
  return costOfWork(problem, works, headStartMs);
}
