import { resolve } from "node:path";
import { withProbe } from "../../coordinator/inference/model-file.js";
import { makePrompt, type Prompt } from "../../coordinator/inference/prompt.js";
import { expandHome } from "../../core/paths.js";
import { formatBytes, formatDuration } from "../../core/units.js";
import { hashOf } from "../../models/hashes/model-identity.js";
import type { ModelLayout } from "../../models/layout.js";
import { formatNumber } from "../common/document.js";
import { loadWorkload, selectPrompts } from "../common/workload.js";
import { openCorpora } from "../quality/corpus.js";
import { above, checkHasTasks, describeFloor, floorOrDefault, type Shortfall } from "../quality/floor.js";
import type { Suite } from "../quality/reference.js";
import { loadTasks } from "../quality/tasks.js";
import { DEFAULT_WINDOW_TOKENS } from "../quality/windows.js";
import type { Preset } from "./pareto.js";
import type { Speed } from "./speed.js";
import type { Sweep } from "./sweep.js";
import type { Floor, GoalRequest } from "./workflow.js";

/** Few, since every candidate runs them all. */
export const DEFAULT_PROMPTS = 3;
export const DEFAULT_WINDOWS = 2;

/** A named workload with its floor, and with its files read. Workflows, profiles and results list them as `stages`. */
export interface Goal {
  name: string;
  preset: Preset;
  floor: Floor;
  /** Absent where the user gave none. */
  sweep: Sweep | undefined;
  /** `path` is absent for the shipped workload. */
  workload: { path?: string | undefined; hash: string };
  /** Of what the timings depend on. It leaves out the tokens, since a chat template may write the date. */
  requestsHash: string;
  prompts: Prompt[];
  outputTokens: number;
  concurrency: number;
  /** The longest prompt with its answer. */
  neededTokens: number;
  suite: Omit<Suite, "decode">;
}

export async function openGoal(request: GoalRequest, folder: string, layout: ModelLayout): Promise<Goal> {
  const locate = (path: string | undefined): string | undefined => path && resolve(folder, expandHome(path));
  const {
    name = "default",
    preset = "balanced",
    concurrency = 1,
    sweep,
    families,
    minTps,
    maxLatency,
    maxMemory,
  } = request;
  const [workloadPath, tasksPath] = [locate(request.workload), locate(request.tasks)];
  checkHasTasks(request, tasksPath !== undefined);
  const workload = await loadWorkload(workloadPath);
  const inputs = selectPrompts(workload, {
    families,
    limit: request.prompts ?? Math.max(DEFAULT_PROMPTS, concurrency),
  }).map(({ input }) => input);
  const prompts = await withProbe(layout, {}, (probe) => Promise.all(inputs.map((input) => makePrompt(probe, input))));
  const outputTokens = request.outputTokens ?? Math.max(2, ...workload.outputLengths);
  return {
    name,
    preset,
    floor: { ...floorOrDefault(request), minTps, maxLatency, maxMemory },
    sweep,
    workload: { path: workloadPath, hash: hashOf(workload) },
    requestsHash: hashOf([inputs, outputTokens, concurrency]),
    prompts,
    outputTokens,
    concurrency,
    neededTokens: prompts.reduce((most, { tokens }) => Math.max(most, tokens.length), 0) + outputTokens,
    suite: {
      corpora: await openCorpora(request.corpus, folder),
      windowTokens: request.windowTokens ?? Math.min(DEFAULT_WINDOW_TOKENS, layout.contextLength),
      maxWindows: request.windows ?? DEFAULT_WINDOWS,
      tasks: tasksPath ? await loadTasks(tasksPath) : undefined,
      answerTokens: request.answerTokens,
    },
  };
}

export function speedShortfalls({ latency_ms, throughput_tps, memory_bytes }: Speed, floor: Floor): Shortfall[] {
  const { minTps = 0 } = floor;
  const reason = `throughput is ${formatNumber(throughput_tps)} tok/s, under ${formatNumber(minTps)}`;
  return [
    ...above("memory", memory_bytes, floor.maxMemory, formatBytes),
    ...above("latency", latency_ms, floor.maxLatency, formatDuration),
    ...(throughput_tps < minTps ? [{ reason, excess: minTps / throughput_tps - 1 }] : []),
  ];
}

export function describeGoalFloor(floor: Floor): string {
  const { minTps, maxLatency, maxMemory } = floor;
  const parts = [
    describeFloor(floor),
    minTps !== undefined && `at least ${formatNumber(minTps)} tok/s`,
    maxLatency !== undefined && `latency at most ${formatDuration(maxLatency)}`,
    maxMemory !== undefined && `memory at most ${formatBytes(maxMemory)}`,
  ];
  return parts.filter(Boolean).join(", ");
}
