import { type Estimate, estimateMean, estimateRatio, mean } from "../../../core/statistics.js";
import { formatBytes } from "../../../core/units.js";
import { formatNumber, formatPercent } from "../../common/document.js";
import type { Run } from "./records.js";

export interface Measure {
  label: string;
  better: "higher" | "lower";
  /** A timed figure is noisy, and is judged by its interval. A counted one is judged as it is. */
  timed: boolean;
  format(value: number): string;
}

const rate = (label: string): Measure => ({
  label,
  better: "higher",
  timed: true,
  format: (value) => `${formatNumber(value)} tok/s`,
});
export const duration = (label: string): Measure => ({
  label,
  better: "lower",
  timed: true,
  format: (value) => `${formatNumber(value)} ms`,
});
const size = (label: string): Measure => ({ label, better: "lower", timed: false, format: formatBytes });

export const METRICS = {
  gen_tps: rate("decode"),
  prompt_tps: rate("prefill"),
  ttft_ms: duration("first token"),
  itl_p50_ms: duration("inter-token p50"),
  itl_p95_ms: duration("inter-token p95"),
  itl_p99_ms: duration("inter-token p99"),
  hit_rate: { label: "hit rate", better: "higher", timed: false, format: formatPercent },
  disk_bytes_per_token: size("disk reads a token"),
  wire_bytes_per_token: size("wire traffic a token"),
  peak_rss_bytes: size("peak memory"),
} satisfies Partial<Record<keyof Run, Measure>>;

export type Metric = keyof typeof METRICS;
export const METRIC_NAMES = Object.keys(METRICS) as Metric[];

export function groupBy<Item>(items: readonly Item[], keyOf: (item: Item) => string): Map<string, Item[]> {
  const groups = new Map<string, Item[]>();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.get(key)?.push(item)) groups.set(key, [item]);
  }
  return groups;
}

/** The runs that may be averaged: those that lost no worker. */
export function soundRuns(runs: readonly Run[]): Run[] {
  return runs.filter(({ lost_workers }) => lost_workers.length === 0);
}

/**
 * One mean for each repeat of an arm. Runs of one repeat share a process, so only repeats are independent samples.
 * A repeat that lacks some runs is left out, since its prompts differ from the others'.
 */
export function samplesOf(runs: readonly Run[], metric: Metric): number[] {
  const known = soundRuns(runs).filter((run) => run[metric] !== null);
  const repeats = [...groupBy(known, ({ session, repeat }) => `${session.id} ${repeat}`).values()];
  const most = Math.max(0, ...repeats.map(({ length }) => length));
  return repeats
    .filter(({ length }) => length === most)
    .map((whole) => mean(whole.map((run) => run[metric] as number)));
}

export function estimateOf(runs: readonly Run[], metric: Metric): Estimate | undefined {
  const samples = samplesOf(runs, metric);
  return samples.length > 0 ? estimateMean(samples) : undefined;
}

/** Compares two arms on the prompts that both ran. Undefined if they have none in common. */
export function ratioOf(runs: readonly Run[], others: readonly Run[], metric: Metric): Estimate | undefined {
  const promptOf = ({ prompt, turn }: Run): string => `${turn} ${prompt}`;
  const alsoIn = (some: readonly Run[], rest: readonly Run[]): number[] => {
    const prompts = new Set(soundRuns(rest).map(promptOf));
    return samplesOf(
      some.filter((run) => prompts.has(promptOf(run))),
      metric,
    );
  };
  const [top, bottom] = [alsoIn(runs, others), alsoIn(others, runs)];
  return top.length > 0 && bottom.length > 0 ? estimateRatio(top, bottom) : undefined;
}
