import { sum } from "../../core/statistics.js";
import { isDense } from "../../models/layout.js";
import type { BlockRange } from "../../models/outline.js";
import { kvBytesOf } from "./kv-cache.js";
import type { BudgetedStage } from "./stage-cost.js";
import { blocksBytes, ownRoomOf, type StageProblem, sizer } from "./stage-memory.js";

/** What the coordinator has left beside its own stage, and what each worker's stage would take of that. */
export interface Failover {
  contextTokens: number;
  roomBytes: number;
  stages: { first: number; fixedBytes: number; bytesPerToken: number }[];
}

export function failoverOf(problem: StageProblem, stages: BudgetedStage[]): Failover {
  const { layout, contextTokens } = problem;
  const sizeOf = sizer(problem);
  const own = stages.at(-1) as BudgetedStage;
  const ownBytes = blocksBytes(layout, contextTokens, sizeOf(own.first, own.end)) + own.budgetBytes;
  return {
    contextTokens,
    roomBytes: Math.max(0, Math.ceil(ownRoomOf(problem).bytes - ownBytes)),
    stages: stages.slice(0, -1).map(({ first, end }) => {
      const size = sizeOf(first, end);
      const stateBytes = kvBytesOf(layout, 0, size);
      // A dense model's blocks are taken over as a mapping of the file.
      const fixedBytes = stateBytes + (isDense(layout) ? 0 : size.denseBytes);
      return { first, fixedBytes, bytesPerToken: layout.kvBytesPerToken * size.kvShare };
    }),
  };
}

/** What those stages take beside their experts. */
export function takeoverBytes(
  failover: Failover,
  lost: readonly BlockRange[],
  tokens = failover.contextTokens,
): number {
  const taken = failover.stages.filter((stage) => lost.some(({ first }) => first === stage.first));
  return Math.floor(sum(taken.map(({ fixedBytes, bytesPerToken }) => fixedBytes + tokens * bytesPerToken)));
}

/** The context that fits while the coordinator runs those stages. It is 0 if not even their weights do. */
export function contextWithout(failover: Failover, lost: readonly BlockRange[]): number {
  const { contextTokens, roomBytes } = failover;
  const [fixedBytes, allBytes] = [takeoverBytes(failover, lost, 0), takeoverBytes(failover, lost)];
  if (allBytes <= roomBytes) return contextTokens;
  return fixedBytes >= roomBytes ? 0 : Math.floor((contextTokens * (roomBytes - fixedBytes)) / (allBytes - fixedBytes));
}
