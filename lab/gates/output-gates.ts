import { TitanError } from "../../core/errors.js";
import { formatBytes } from "../../core/units.js";
import type { Finding } from "../bench/results/records.js";
import { formatNumber } from "../common/document.js";
import type { Limits } from "./gate-file.js";
import type { Judged } from "./judge.js";
import type { Comparison, Divergence } from "./logit-trace.js";
import { cacheBytes, forcedPlacement, SMALL_CACHE, type Subject } from "./suite-arms.js";
import type { IsOff, Trial, Trials, Variant } from "./trials.js";

const MAX_DIFFERENCE = 1e-3;
/** In nats. Rounding that flips a router's near-tie stays below it, and a wrong expert's output goes far above. */
const MAX_KL = 0.02;
/** Where low bits may differ, two tokens this close in logits may change places. */
const NEAR_TIE = 0.25;

function limitFor({ max_difference = MAX_DIFFERENCE, max_kl = MAX_KL }: Limits<"numerical">): IsOff {
  return ({ largestDifference, meanKl }, inexact) =>
    !(inexact ? meanKl <= max_kl : largestDifference <= max_difference);
}

/** Every count up to four, then by doubling, and all. */
function nodeCounts(total: number): number[] {
  return Array.from({ length: total }, (_, at) => at + 1).filter(
    (count) => count <= 4 || count === total || Number.isInteger(Math.log2(count)),
  );
}

/** The command's own settings, and each cache size at each count of nodes. */
export function exactVariants(subject: Subject, limits: Limits<"numerical">): Variant[] {
  const { workers } = subject.cluster;
  const { cache = [SMALL_CACHE, 2 * SMALL_CACHE], nodes = nodeCounts(workers.length + 1) } = limits;
  const options = { ...subject.options, wire: "exact" } as const;
  if (Math.max(...nodes) > workers.length + 1) {
    throw new TitanError(
      "invalid_input",
      `the numerical gate asks for ${Math.max(...nodes)} nodes, and there are ${workers.length + 1}`,
      {
        hint: "The count includes the coordinator.",
      },
    );
  }
  const sized = (count: number, fraction: number): Variant => {
    const memory = { kind: "bytes", bytes: cacheBytes(subject, fraction, count) } as const;
    return {
      label: `${count === 1 ? "1 node" : `${count} nodes, each`} with a cache of ${formatBytes(memory.bytes)}`,
      workers: workers.slice(0, count - 1),
      options: {
        ...options,
        capacity: undefined,
        replicas: undefined,
        memory,
        workerMemory: memory,
        placement: count === 1 ? "local" : "striped",
      },
    };
  };
  const variants = nodes.flatMap((count) => cache.map((fraction) => sized(count, fraction)));
  return [
    { label: "the given settings", workers, options },
    ...new Map(variants.map((variant) => [variant.label, variant])).values(),
  ];
}

function forcedVariant(subject: Subject, label: string, wire: "exact" | "fast"): Variant {
  const { cluster, options } = subject;
  return {
    label,
    workers: cluster.workers,
    options: { ...options, wire, ...(cluster.workers.length > 0 && { placement: forcedPlacement(subject) }) },
  };
}

/** Adds to a finding which nodes are at fault. A trial in which a worker took no part proves too little to pass. */
function attributed({ culprits, idle }: Trial, finding: Finding): Finding {
  if (finding.verdict === "fail" && culprits.length > 0) {
    return {
      ...finding,
      node: culprits.join(", "),
      text: `${finding.text}; the results of ${culprits.join(" and ")} are off`,
    };
  }
  if (finding.verdict !== "pass" || idle.length === 0) return finding;
  return {
    verdict: "fail",
    node: idle.join(", "),
    text: `${finding.text}, but ${idle.join(" and ")} was lost or computed nothing`,
  };
}

function describeDistance(
  { largestDifference, meanKl }: Comparison,
  byKl: boolean,
  limits: Limits<"numerical">,
): string {
  const { max_difference = MAX_DIFFERENCE, max_kl = MAX_KL } = limits;
  if (byKl) return `mean KL ${formatNumber(meanKl)} (limit ${formatNumber(max_kl)})`;
  return `largest logit difference ${formatNumber(largestDifference)} (limit ${formatNumber(max_difference)})`;
}

function describeDivergence({ position, promptId, expected, got, margin }: Divergence): string {
  return `token ${position} of ${promptId} is ${JSON.stringify(got)}, not ${JSON.stringify(expected)}, which led by ${formatNumber(margin)}`;
}

/** Runs the exact variants once, for the numerical and the greedy gate. */
export async function runExact(trials: Trials, variants: Variant[], limits: Limits<"numerical">): Promise<Trial[]> {
  const results: Trial[] = [];
  for (const variant of variants) results.push(await trials.run(variant, limitFor(limits)));
  return results;
}

export function judgeNumerical(results: Trial[], limits: Limits<"numerical">, reference: string): Judged {
  const findings = results.map((trial) =>
    attributed(trial, {
      verdict: limitFor(limits)(trial, trial.inexact) ? "fail" : "pass",
      text: `${trial.label}: ${describeDistance(trial, trial.inexact, limits)}`,
    }),
  );
  const byKl = results.some(({ inexact }) => inexact);
  const furthest = results.reduce((a, b) =>
    (byKl ? b.meanKl > a.meanKl : b.largestDifference > a.largestDifference) ? b : a,
  );
  return {
    findings,
    summary: `${describeDistance(furthest, byKl, limits)} from ${reference}, over ${results.length} loads`,
  };
}

export function judgeGreedy(results: Trial[], reference: string): Judged {
  const findings = results.map((trial) => {
    const { label, tokens, divergence, inexact } = trial;
    if (!divergence) return attributed(trial, { verdict: "pass", text: `${label}: all ${tokens} tokens are the same` });
    const nearTie = inexact && divergence.margin < NEAR_TIE && trial.culprits.length === 0;
    const text = `${label}: ${describeDivergence(divergence)}${nearTie ? ", a near-tie between chips" : ""}`;
    return attributed(trial, { verdict: nearTie ? "inconclusive" : "fail", text });
  });
  return {
    findings,
    summary: `the same ${results[0]?.tokens} tokens as ${reference}, in all ${results.length} loads with --wire exact`,
  };
}

export async function fastGate(trials: Trials, subject: Subject, limits: Limits<"fast">): Promise<Judged> {
  const isOff: IsOff = (comparison) => limitFor(limits)(comparison, true);
  const trial = await trials.run(forcedVariant(subject, "the fast wire", "fast"), isOff);
  const text = `${describeDistance(trial, true, limits)} from ${trials.referenceName}`;
  return { findings: [attributed(trial, { verdict: isOff(trial, true) ? "fail" : "pass", text })] };
}

export async function failoverGate(trials: Trials, subject: Subject): Promise<Judged> {
  const node = subject.cluster.workers[0]?.name ?? "";
  const result = await trials.dropWorker(
    forcedVariant(subject, `failover, by cutting ${node} off on purpose`, "exact"),
  );
  const { served, lost, atToken, inexact, divergence, tokens } = result;
  const found = (verdict: Finding["verdict"], text: string): Judged => ({ findings: [{ verdict, node, text }] });
  if (!served) return found("fail", `${node} was lost or computed nothing before it was dropped`);
  if (!lost)
    return found("inconclusive", `${node} had no more work after token ${atToken}, so dropping it showed nothing`);
  const change = `${divergence ? describeDivergence(divergence) : `the same ${tokens} tokens`}, ${describeDistance(result, inexact, {})}`;
  const changed = limitFor({})(result, inexact) || (divergence && !(inexact && divergence.margin < NEAR_TIE));
  return found(
    changed ? "fail" : divergence ? "inconclusive" : "pass",
    `with ${node} dropped after token ${atToken}: ${change}`,
  );
}
