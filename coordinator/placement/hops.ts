import { sum } from "../../core/statistics.js";
import type { Detour, HopFacts, NodeFacts, Problem } from "./facts.js";
import type { Stage } from "./placement.js";

/** What a hop takes beyond half an echo: the step's own messages, and entering an engine with cold caches. */
const HOP_MS = 0.25;
/** Links that differ by less are alike, so that noise does not reorder the stages. */
const NOISE_MS = 0.3;

const isDetour = (hop: HopFacts | undefined): hop is Detour => hop !== undefined && "reason" in hop;

/** A link that was measured one way is the same the other way. One that was not is as slow as its slower end. */
function hopBetween(from: NodeFacts, to: NodeFacts): HopFacts {
  const back = to.hops?.[from.key];
  return (
    from.hops?.[to.key] ??
    (isDetour(back) ? undefined : back) ?? {
      roundTripMs: Math.max(from.roundTripMs, to.roundTripMs),
      linkBytesPerSec: Math.min(from.linkBytesPerSec, to.linkBytesPerSec),
    }
  );
}

export const hopBytes = ({ layout, wire }: Problem, rows: number): number =>
  layout.width * (wire === "exact" ? 4 : 2) * rows;

/** The time that rows take from one node's stage to another's. */
export function hopMs(problem: Problem, from: number, to: number, rows: number): number {
  const [sender, receiver] = [problem.nodes[from] as NodeFacts, problem.nodes[to] as NodeFacts];
  const hop = from === 0 ? receiver : to === 0 ? sender : hopBetween(sender, receiver);
  if (isDetour(hop)) return hopMs(problem, from, 0, rows) + hopMs(problem, 0, to, rows);
  return HOP_MS + hop.roundTripMs / 2 + (1000 * hopBytes(problem, rows)) / hop.linkBytesPerSec;
}

/** All hops from the coordinator through these workers and back. */
export function ringMs(problem: Problem, workers: number[], rows: number): number {
  if (workers.length === 0) return 0;
  return sum([...workers, 0].map((to, at) => hopMs(problem, workers[at - 1] ?? 0, to, rows)));
}

/** The hops between these stages that go through the coordinator. */
export function detoursOf(nodes: NodeFacts[], stages: Stage[]): ({ from: string; to: string } & Detour)[] {
  const workers = stages.flatMap(({ node }) => (node === 0 ? [] : [nodes[node] as NodeFacts]));
  return workers.slice(1).flatMap((to, at) => {
    const from = workers[at] as NodeFacts;
    const hop = hopBetween(from, to);
    return isDetour(hop) ? [{ from: from.name, to: to.name, ...hop }] : [];
  });
}

/** Moves one worker at a time to another place, for as long as that clearly shortens a token's way. */
export function shortenRing(problem: Problem, workers: number[]): number[] {
  if (!problem.nodes.some(({ hops }) => hops)) return workers;
  const barMs = ringMs(problem, workers, 1) - NOISE_MS;
  for (const [from, worker] of workers.entries()) {
    for (const to of workers.keys()) {
      const moved = workers.toSpliced(from, 1).toSpliced(to, 0, worker);
      if (ringMs(problem, moved, 1) < barMs) return shortenRing(problem, moved);
    }
  }
  return workers;
}
