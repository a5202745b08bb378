import { COORDINATOR_NAME } from "../../coordinator/cluster/config.js";
import { withProbe } from "../../coordinator/inference/model-file.js";
import { TitanError } from "../../core/errors.js";
import { log } from "../../core/log.js";
import { hashOf } from "../../models/hashes/model-identity.js";
import type { ModelLayout } from "../../models/layout.js";
import type { Vocabulary } from "../../native/engine.js";
import { type PromptChoice, selectPrompts, type Workload, type WorkloadPrompt } from "../common/workload.js";
import type { Arm } from "./arm.js";
import { type Case, sizeOf } from "./launch/launch.js";
import { groupBy } from "./results/metrics.js";
import { type Claim, claimOf } from "./schedule.js";
import { type Settings, WORKLOAD_SETTINGS } from "./settings.js";

export const MAX_RUNS = 20_000;
const WARMUP_TOKENS = 8;

export interface BenchModel {
  layout: ModelLayout;
  hash: string;
}

/** Which prompts an arm runs, where its settings do not say. */
export interface Prompting {
  workload: Workload;
  split: PromptChoice["split"];
  limit: number | undefined;
}

/** An arm with all that it runs. An arm at a URL has no model. */
export interface PlannedArm {
  arm: Arm;
  model: BenchModel | undefined;
  cases: Case[];
  repeats: number;
}

export interface PlannedLaunch {
  arm: Arm;
  model: BenchModel | undefined;
  claim: Claim;
  repeat: number;
  warmups: Case[];
  /** A key is the same whenever the same command runs, which lets it resume. */
  runs: { key: string; arm: Arm; case: Case }[];
}

export const leaderName = ({ leader }: Arm): string => leader?.name ?? COORDINATOR_NAME;

/** Concurrent requests get the prompts that follow, since copies of one would share their experts. */
export function casesOf(settings: Settings, { workload, split, limit }: Prompting): Case[] {
  const families = settings.family === undefined ? undefined : [settings.family];
  const prompts = selectPrompts(workload, { families, split: (settings.split as PromptChoice["split"]) ?? split });
  const length = Number(settings.length ?? workload.outputLengths[0]);
  const together = Array.from({ length: Number(settings.concurrency ?? 1) }, (_, offset) => offset);
  return prompts.slice(0, limit).map((_, at) => ({
    prompts: together.map((offset) => prompts[(at + offset) % prompts.length] as WorkloadPrompt),
    length,
  }));
}

export function checkRunCount(runs: number): void {
  if (runs <= MAX_RUNS) return;
  throw new TitanError("invalid_input", `the benchmark has ${runs} runs, over the limit of ${MAX_RUNS}`, {
    hint: "Lower --prompts or --repeats, or vary fewer settings at once.",
  });
}

async function fittingCases(vocabulary: Vocabulary, planned: PlannedArm, leftOut: Set<string>): Promise<Case[]> {
  const { arm, model, cases } = planned;
  const room = arm.options.ctx ? Math.floor(arm.options.ctx / arm.concurrency) : (model?.layout.contextLength ?? 0);
  const fitting: Case[] = [];
  for (const one of cases) {
    if ((await sizeOf(vocabulary, one)).context <= room) fitting.push(one);
    else leftOut.add(one.prompts[0]?.id ?? "");
  }
  if (fitting.length > 0) return fitting;
  throw new TitanError(
    "context_length_exceeded",
    `no prompt of ${arm.label} fits a context of ${room} tokens with its answer`,
    {
      hint: "Shorten the prompts or the answers, or raise --ctx.",
    },
  );
}

/** Leaves out, with a warning, the cases that a model's context cannot hold. */
export async function withFittingCases(arms: PlannedArm[]): Promise<PlannedArm[]> {
  const fitting = new Map<PlannedArm, Case[]>();
  for (const model of new Set(arms.flatMap((planned) => planned.model ?? []))) {
    const leftOut = new Set<string>();
    await withProbe(model.layout, { backend: "cpu" }, async (probe) => {
      for (const planned of arms.filter((each) => each.model === model)) {
        fitting.set(planned, await fittingCases(probe, planned, leftOut));
      }
    });
    if (leftOut.size > 0)
      log.warn(
        `too long for the context of ${model.layout.name}, and left out: ${[...leftOut].slice(0, 10).join(", ")}`,
      );
  }
  return arms.map((planned) => ({ ...planned, cases: fitting.get(planned) ?? planned.cases }));
}

/** The shortest prompt to learn from, so that a warm-up is quick and seldom a prompt that is timed. */
function warmupOf({ prompts }: Workload, concurrency: number): Case {
  const size = ({ input, split }: WorkloadPrompt): number => JSON.stringify(input).length * (split === "fit" ? 1 : 100);
  const shortest = prompts.reduce((best, prompt) => (size(prompt) < size(best) ? prompt : best));
  return { prompts: Array(concurrency).fill({ ...shortest, followUps: [] }), length: WARMUP_TOKENS };
}

/**
 * The launches in order. Each repeat runs every arm once, and every other repeat goes backwards, so that a machine that
 * warms up or slows down weighs on all arms alike. A cold run has a launch to itself.
 */
export function planLaunches(arms: PlannedArm[], workload: Workload, warmups: number): PlannedLaunch[] {
  const loadOf = ({ arm }: PlannedArm): string =>
    JSON.stringify([arm.name, Object.entries(arm.settings).filter(([name]) => !WORKLOAD_SETTINGS.includes(name))]);
  const loads = [...groupBy(arms, loadOf).values()];
  const launchesOf = (sharing: PlannedArm[], repeat: number): PlannedLaunch[] => {
    const { arm, model, repeats } = sharing[0] as PlannedArm;
    if (repeat > repeats) return [];
    const machines = [leaderName(arm), ...arm.workers.map(({ name }) => name)];
    const runs = sharing.flatMap(({ arm: own, cases }) =>
      cases.map((one) => {
        const key = hashOf([own.label, own.settings, own.options, machines, model?.hash, one, repeat]);
        return { key, arm: own, case: one };
      }),
    );
    const launch = { arm, model, claim: claimOf(arm), repeat };
    if (arm.options.cold) return runs.map((run) => ({ ...launch, warmups: [], runs: [run] }));
    return [{ ...launch, warmups: Array(warmups).fill(warmupOf(workload, arm.concurrency)), runs }];
  };
  return Array.from({ length: Math.max(0, ...arms.map(({ repeats }) => repeats)) }, (_, round) =>
    (round % 2 === 0 ? loads : loads.toReversed()).flatMap((sharing) => launchesOf(sharing, round + 1)),
  ).flat();
}
