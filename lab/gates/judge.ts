import type { Estimate } from "../../core/statistics.js";
import type { Measure } from "../bench/results/metrics.js";
import { type Finding, VERDICTS, type Verdict } from "../bench/results/records.js";
import { formatNumber, formatPercent } from "../common/document.js";

/** How much worse than the planner's prediction, or the baseline, a figure may be. */
export const DEFAULT_TOLERANCE = 0.25;

export interface Limit {
  min?: number | undefined;
  max?: number | undefined;
  /** Where it comes from, such as "predicted 40 tok/s, within 25%". */
  source?: string | undefined;
}

/** What a gate found. If all of it passes, `summary` may stand for it. */
export interface Judged {
  findings: Finding[];
  summary?: string | undefined;
}

export function worst(verdicts: readonly Verdict[]): Verdict {
  return VERDICTS.findLast((verdict) => verdicts.includes(verdict)) ?? "inconclusive";
}

/** Fails only if the whole interval is outside the limit, and passes only if all of it is inside. */
export function verdictOf({ low, high }: Estimate, { min = -Infinity, max = Infinity }: Limit): Verdict {
  if (high < min || low > max) return "fail";
  return low >= min && high <= max ? "pass" : "inconclusive";
}

export function asRatio(measure: Measure): Measure {
  return { ...measure, format: (ratio) => `${formatNumber(ratio)}x` };
}

/** A limit on the worse side only: doing better than expected is no fault. */
export function limitAt(measure: Measure, value: number, source?: string): Limit {
  return { [measure.better === "higher" ? "min" : "max"]: value, source };
}

export function limitNear(measure: Measure, expected: number, what: string, tolerance = DEFAULT_TOLERANCE): Limit {
  const value = expected * (measure.better === "higher" ? 1 - tolerance : 1 + tolerance);
  return limitAt(measure, value, `${what} ${measure.format(expected)}, within ${formatPercent(tolerance)}`);
}

/** `subject` starts the sentence, as in "the bandwidth of studio". */
export function judge(subject: string, measure: Measure, estimate: Estimate | undefined, limit: Limit): Finding {
  if (!estimate) return { verdict: "inconclusive", text: `${subject} was not measured` };
  const { format, timed } = measure;
  const { value, low, high } = estimate;
  const verdict = verdictOf(timed ? estimate : { value, low: value, high: value }, limit);
  const interval = Number.isFinite(high) ? `${format(low)} to ${format(high)}` : "one repeat gives no interval";
  const { min, max, source } = limit;
  const bounds = [
    min === undefined ? [] : `at least ${format(min)}`,
    max === undefined ? [] : `at most ${format(max)}`,
  ];
  const needs = `needs ${bounds.flat().join(" and ")}${source ? ` (${source})` : ""}`;
  const advice = verdict === "inconclusive" && timed ? "; more repeats would narrow it" : "";
  return { verdict, text: `${subject} is ${format(value)}${timed ? ` (${interval})` : ""}; ${needs}${advice}` };
}
