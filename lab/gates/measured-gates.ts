import { ALLOWANCE_BYTES } from "../../coordinator/placement/admission.js";
import { mean, sum } from "../../core/statistics.js";
import { formatBytes } from "../../core/units.js";
import { estimateOf, groupBy, METRICS, type Metric, ratioOf, soundRuns } from "../bench/results/metrics.js";
import type { Finding, NodeRecord, Run } from "../bench/results/records.js";
import { formatPercent } from "../common/document.js";
import { BASELINE, DEFAULT_ARM, type Limits, type MetricGate } from "./gate-file.js";
import { asRatio, type Judged, judge, type Limit, limitAt, limitNear } from "./judge.js";
import { ARMS } from "./suite-arms.js";

/** A speed this much lower counts as slower. */
export const SPEED_TOLERANCE = 0.05;
/** The drivers of these take memory of their own in the process, and hold the experts elsewhere. */
const OWN_MEMORY_BACKENDS = ["cuda", "vulkan"];

/** The runs of an arm: this command's, and the baseline's. */
export interface Runs {
  now(arm: string): Run[];
  baseline(arm: string): Run[];
}

function predicted(runs: Run[], metric: keyof NonNullable<Run["predicted"]>): number {
  return mean(runs.map((run) => run.predicted?.[metric] ?? Number.NaN));
}

function at(node: string | undefined, finding: Finding): Finding {
  return node === undefined ? finding : { ...finding, node };
}

export function metricGate({ metric, arm, relativeTo, min, max }: MetricGate, runs: Runs): Judged {
  const measure = METRICS[metric];
  const subject = `${measure.label} of ${arm}`;
  const own = runs.now(arm);
  if (relativeTo === undefined)
    return { findings: [at(own[0]?.leader, judge(subject, measure, estimateOf(own, metric), { min, max }))] };
  const ratio = ratioOf(own, relativeTo === BASELINE ? runs.baseline(arm) : runs.now(relativeTo), metric);
  const against = relativeTo === BASELINE ? "the baseline" : relativeTo;
  return { findings: [at(own[0]?.leader, judge(`${subject} over ${against}`, asRatio(measure), ratio, { min, max }))] };
}

export function memoryGate({ allowance = ALLOWANCE_BYTES }: Limits<"memory">, runs: Run[]): Judged {
  const limitOf = (node: NodeRecord): number => node.budget_bytes + node.fixed_bytes + allowance;
  const cacheFill = (node: NodeRecord): number => (node.peak_expert_bytes > node.budget_bytes ? Infinity : 0);
  const fill = (node: NodeRecord): number =>
    cacheFill(node) || (OWN_MEMORY_BACKENDS.includes(node.backend) ? 0 : node.peak_rss_bytes / limitOf(node));
  // A worker that the plan left out has no budget, and may be keeping an earlier share warm.
  const loads = soundRuns(runs)
    .filter(({ placement }) => placement !== "stock")
    .flatMap(({ arm, nodes }) => nodes.filter(({ budget_bytes }) => budget_bytes > 0).map((node) => ({ arm, node })));
  const fullest = [...groupBy(loads, ({ node }) => node.name).values()].map((own) =>
    own.reduce((a, b) => (fill(b.node) > fill(a.node) ? b : a)),
  );
  const findings = fullest.map(({ arm, node }): Finding => {
    const experts = `${formatBytes(node.peak_expert_bytes)} of experts in a budget of ${formatBytes(node.budget_bytes)}`;
    const process = `peaked at ${formatBytes(node.peak_rss_bytes)} of the ${formatBytes(limitOf(node))} allowed, with`;
    const text = `${node.name} ${OWN_MEMORY_BACKENDS.includes(node.backend) ? "held" : process} ${experts} (${arm})`;
    return { verdict: fill(node) > 1 ? "fail" : "pass", node: node.name, text };
  });
  const most = Math.max(...fullest.map(({ node }) => fill(node)));
  return {
    findings,
    summary: `every node is within its budget${most > 0 ? `; the fullest took ${formatPercent(most)} of its limit` : ""}`,
  };
}

/** A threshold is about the user's own settings. The planner predicts a cache without prefetching. */
export function cacheArm({ hit_rate, bytes_per_token }: Limits<"cache">): string {
  return hit_rate === undefined && bytes_per_token === undefined ? ARMS.noPrefetch : DEFAULT_ARM;
}

export function cacheGate(limits: Limits<"cache">, runs: Runs): Judged {
  const arm = cacheArm(limits);
  const own = runs.now(arm);
  const reads = (node: NodeRecord): number => node.decode.disk_bytes;
  const reader = own[0]?.nodes.toSorted((a, b) => reads(b) - reads(a))[0]?.name;
  const declared = [
    ["hit_rate", limits.hit_rate],
    ["disk_bytes_per_token", limits.bytes_per_token],
  ] as const;
  const findings = declared.flatMap(([metric, threshold]) => {
    if (threshold === undefined && arm === DEFAULT_ARM) return [];
    const measure = METRICS[metric];
    const earlier = estimateOf(runs.baseline(arm), metric);
    const expected = limitNear(
      measure,
      earlier?.value ?? predicted(own, metric),
      earlier ? BASELINE : "predicted",
      limits.tolerance,
    );
    const limit = threshold === undefined ? expected : limitAt(measure, threshold);
    const finding = at(reader, judge(measure.label, measure, estimateOf(own, metric), limit));
    if (finding.verdict !== "fail" || threshold !== undefined || earlier) return finding;
    return { ...finding, text: `${finding.text}; if this model reuses experts less than most, declare a threshold` };
  });
  return { findings };
}

export function prefetchGate({ tolerance = SPEED_TOLERANCE }: Limits<"prefetch">, runs: Runs): Judged {
  const own = runs.now(ARMS.small);
  const ratio = ratioOf(own, runs.now(ARMS.noPrefetch), "gen_tps");
  return {
    findings: [
      at(
        own[0]?.leader,
        judge("decode with prefetching over none", asRatio(METRICS.gen_tps), ratio, { min: 1 - tolerance }),
      ),
    ],
  };
}

/** The worker whose replies took longest, and how much of a token the coordinator spent waiting. */
function slowestWorker(runs: Run[]): { name: string; text: string } | undefined {
  const workers = groupBy(
    runs.flatMap(({ nodes }) => nodes.slice(1)),
    ({ name }) => name,
  );
  const spent = [...workers].map(([name, own]) => ({
    name,
    ms: mean(own.map((node) => Number(node.reply_ms))),
  }));
  const name = spent.sort((a, b) => b.ms - a.ms)[0]?.name;
  const fraction = mean(
    runs.map(({ token_time: split }) => (split?.network_wait_ms ?? 0) / sum(Object.values(split ?? {}))),
  );
  return name === undefined
    ? undefined
    : { name, text: `${formatPercent(fraction)} of a token is spent waiting for workers, and ${name} takes longest` };
}

export function scalingGate(limits: Limits<"scaling">, runs: Runs): Judged {
  const [many, one] = [runs.now(ARMS.cluster), runs.now(ARMS.oneNode)];
  const names = new Set(many.flatMap(({ nodes }) => nodes.map(({ name }) => name)));
  const worked = (name: string): boolean =>
    many.some(({ nodes }) => nodes.some((node) => node.name === name && node.expert_rows > 0));
  const idle = [...names].slice(1).filter((name) => !worked(name));
  const phase = (metric: Metric & ("gen_tps" | "prompt_tps"), threshold: number | undefined): Finding => {
    const measure = asRatio(METRICS[metric]);
    const earlier = ratioOf(runs.baseline(ARMS.cluster), runs.baseline(ARMS.oneNode), metric);
    const expected = earlier?.value ?? predicted(many, metric) / predicted(one, metric);
    const subject = `${measure.label} on ${names.size} nodes over one`;
    if (threshold === undefined && Number.isNaN(expected))
      return { verdict: "inconclusive", text: `${subject} has no prediction: a node could not be measured` };
    const limit: Limit =
      threshold === undefined
        ? limitNear(measure, expected, earlier ? BASELINE : "predicted", limits.tolerance)
        : { min: threshold };
    const finding = judge(subject, measure, ratioOf(many, one, metric), limit);
    const slowest = finding.verdict === "fail" ? slowestWorker(soundRuns(many)) : undefined;
    return slowest ? { ...finding, node: slowest.name, text: `${finding.text}; ${slowest.text}` } : finding;
  };
  return {
    findings: [
      ...idle.map((node): Finding => ({ verdict: "fail", node, text: `${node} computed nothing` })),
      phase("gen_tps", limits.decode),
      phase("prompt_tps", limits.prefill),
    ],
  };
}
