import type { TitanError } from "../../core/errors.js";
import { log } from "../../core/log.js";
import { sameName } from "../../core/nearest.js";
import { loadWorkload } from "../common/workload.js";
import type { BenchFile } from "./bench-file.js";
import type { Lab } from "./lab.js";
import { expandMatrix } from "./matrix.js";
import { runMicro } from "./micro.js";
import { casesOf, checkRunCount, type PlannedArm, type PlannedLaunch, type Prompting, planLaunches } from "./plan.js";
import { type Labels, planId, Recorder } from "./recorder.js";
import { ResultsFile } from "./results/file.js";
import { type ResultRecord, recordsOf } from "./results/records.js";
import { nodesUsed } from "./results/summary.js";
import { runLaunches } from "./run-launches.js";
import type { Matrix, Settings } from "./settings.js";

export const DEFAULT_REPEATS = 3;
export const DEFAULT_SEED = 1;
/** Of the shipped workload: one of each family. */
const DEFAULT_PROMPTS = 6;

/** A benchmark as it was asked for, checked as far as it can be without the cluster. */
export interface Bench {
  arms: Record<string, Settings>;
  matrix: Matrix;
  prompting: Prompting;
  repeats: number;
  warmup: number;
  labels: Labels;
}

export interface BenchPlan {
  arms: PlannedArm[];
  launches: PlannedLaunch[];
}

export interface BenchOutcome {
  path: string;
  records: ResultRecord[];
  failures: Map<string, TitanError>;
}

/** A workload that the user brings runs whole, and the shipped one in part. */
export async function describeBench(file: BenchFile, tag: string | undefined): Promise<Bench> {
  const { arms = {}, repeats = DEFAULT_REPEATS, warmup = 1, seed = DEFAULT_SEED } = file;
  const workload = file.workload ?? (await loadWorkload());
  const prompting: Prompting = file.workload
    ? { workload, split: "all", limit: file.prompts }
    : { workload, split: "heldout", limit: file.prompts ?? DEFAULT_PROMPTS };
  const matrix = { ...file.matrix, length: file.matrix?.length ?? workload.outputLengths.map(String) };
  checkRunCount(
    expandMatrix(arms, matrix).reduce(
      (count, { settings }) => count + repeats * casesOf(settings, prompting).length,
      0,
    ),
  );
  return { arms, matrix, prompting, repeats, warmup, labels: { tag, seed } };
}

export async function planBench(lab: Lab, bench: Bench): Promise<BenchPlan> {
  const workers = lab.cluster.workers.map(({ name }) => name);
  const stands = (name: string): boolean => sameName(name, "workers") && workers.length > 0;
  const leader = bench.matrix.leader?.flatMap((name) => (stands(name) ? workers : [name]));
  const specs = expandMatrix(bench.arms, { ...bench.matrix, ...(leader && { leader: [...new Set(leader)] }) });
  const arms = await lab.planArms(
    specs.map((spec) => ({ ...spec, repeats: bench.repeats })),
    bench.prompting,
  );
  return { arms, launches: planLaunches(arms, bench.prompting.workload, bench.warmup) };
}

function warnOfIdleWorkers({ arms }: BenchPlan, records: ResultRecord[]): void {
  const runs = recordsOf(records, "run");
  for (const { arm } of arms) {
    const used = nodesUsed(runs.filter((run) => run.arm === arm.label));
    if (used.length === 0 || used.length > arm.workers.length || arm.settings.nodes === undefined) continue;
    log.warn(`${arm.label} used ${used.length} of its ${arm.workers.length + 1} nodes; --placement striped uses all`);
  }
}

/** Without a path, the file is named for the plan, so that the same command finds it again. */
export async function runBench(
  lab: Lab,
  { labels }: Bench,
  plan: BenchPlan,
  choices: { output?: string | undefined; micro: boolean; fresh?: boolean | undefined },
): Promise<BenchOutcome> {
  const { launches } = plan;
  const file = await ResultsFile.open(choices.output ?? `bench-${planId(launches, labels).slice(0, 8)}.jsonl`);
  const recorder = new Recorder(file, launches, labels, !choices.fresh);
  const done = recorder.finishedKeys().size;
  log.info(done > 0 ? `resuming ${file.path}, which has ${done} runs; --fresh starts again` : `writing ${file.path}`);
  const running = { ...lab.options, recorder };
  const measured = recordsOf(recorder.records, "micro").map(({ node }) => node);
  const workers = choices.micro ? lab.cluster.workers.filter(({ name }) => !measured.includes(name)) : [];
  if (workers.length > 0) await runMicro(workers, await lab.model(), running);
  const failures = await runLaunches(launches, running);
  warnOfIdleWorkers(plan, recorder.records);
  return { path: file.path, records: recorder.records, failures };
}
