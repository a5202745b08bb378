import type { Estimate } from "../../../core/statistics.js";
import { estimateOf, groupBy, METRIC_NAMES, type Metric, soundRuns } from "./metrics.js";
import type { Run } from "./records.js";

export type ArmSummary = {
  arm: string;
  runs: number;
  /** Runs that lost a worker, and are in no figure. */
  marked_runs: number;
  lossy: boolean;
  placement: string;
  /** The nodes that computed anything. */
  nodes: string[];
} & Record<Metric, Estimate | null>;

export function nodesUsed(runs: readonly Run[]): string[] {
  const used = runs.flatMap(({ nodes }) => nodes.filter(({ expert_rows }, at) => at === 0 || expert_rows > 0));
  return [...new Set(used.map(({ name }) => name))];
}

export function summarise(runs: readonly Run[]): ArmSummary[] {
  return [...groupBy(runs, ({ arm }) => arm)].map(([arm, own]) => ({
    arm,
    runs: own.length,
    marked_runs: own.length - soundRuns(own).length,
    lossy: own.some(({ lossy }) => lossy),
    placement: own[0]?.placement ?? "",
    nodes: nodesUsed(own),
    ...(Object.fromEntries(METRIC_NAMES.map((metric) => [metric, estimateOf(own, metric) ?? null])) as Record<
      Metric,
      Estimate | null
    >),
  }));
}

/** Half the interval's width as a share of the value, such as "±4%". Empty where there is no interval. */
export function formatSpread({ value, high }: Estimate): string {
  return Number.isFinite(high) && value > 0 ? `±${Math.round((100 * (high - value)) / value)}%` : "";
}
