import { dirname, resolve } from "node:path";
import { z } from "zod";
import { TitanError } from "../../core/errors.js";
import { sameName } from "../../core/nearest.js";
import { MAX_DURATION_MS, parseDuration, parseSize } from "../../core/units.js";
import { loadYamlFile } from "../../core/yaml-file.js";
import { checked, choice, FaultAt, integer, mapping, parsed, text } from "../../core/yaml-schema.js";
import { MAX_OUTPUT_TOKENS, MAX_PROMPTS, oneOrMore } from "../common/workload-schema.js";
import { parseChange, parseFraction, type QualityFloor } from "../quality/floor.js";
import { MIN_WINDOW_TOKENS } from "../quality/windows.js";
import { PRESETS, type Preset } from "./pareto.js";
import { KNOBS, type Sweep } from "./sweep.js";

const MAX_STAGES = 64;
/** As for `serve --parallel`. */
export const MAX_CONCURRENCY = 64;
export const MAX_ROUNDS = 20;

/** What a goal's pick must meet. */
export interface Floor extends QualityFloor {
  minTps?: number | undefined;
  maxLatency?: number | undefined;
  maxMemory?: number | undefined;
}

/** A goal as the user gives it. The command line's flags have the same names. */
export interface GoalRequest extends Floor {
  name?: string | undefined;
  preset?: Preset | undefined;
  workload?: string | undefined;
  families?: string[] | undefined;
  prompts?: number | undefined;
  outputTokens?: number | undefined;
  concurrency?: number | undefined;
  corpus?: string[] | undefined;
  windows?: number | undefined;
  windowTokens?: number | undefined;
  tasks?: string | undefined;
  answerTokens?: number | undefined;
  sweep?: Sweep | undefined;
}

export interface Workflow {
  /** Paths in the goals are relative to it. */
  folder: string;
  budget?: number | undefined;
  rounds?: number | undefined;
  stages: GoalRequest[];
}

/** Reads a duration as `parseDuration` does, or one in milliseconds. */
export function parseLatency(value: string): number {
  const milliseconds = /^(\d+(?:\.\d+)?)\s*ms$/i.exec(value.trim())?.[1];
  return milliseconds ? Math.min(MAX_DURATION_MS, Number(milliseconds)) : parseDuration(value);
}

function parseAmount(value: string): number {
  if (Number(value) >= 0 && Number(value) < Infinity) return Number(value);
  throw new TitanError("invalid_input", `"${value}" is not a number from 0 up`, { hint: "Write one such as 0.05." });
}

/** A set of nodes may be a list of names. */
const knobValue = z.preprocess((value) => (Array.isArray(value) ? value.join(",") || "none" : value), text);
const sweep = mapping(Object.fromEntries(KNOBS.map((knob) => [knob, oneOrMore(knobValue).optional()])));

const floor = mapping({
  max_kl: parsed(parseAmount).optional(),
  max_ppl_increase: parsed(parseChange).optional(),
  min_top1: parsed(parseFraction).optional(),
  min_accuracy: parsed(parseFraction).optional(),
  min_tps: parsed(parseAmount).optional(),
  max_latency: parsed(parseLatency).optional(),
  max_memory: parsed(parseSize).optional(),
});

const goalKeys = {
  preset: choice(PRESETS).optional(),
  workload: text.optional(),
  families: oneOrMore(text).optional(),
  prompts: integer(1, MAX_PROMPTS).optional(),
  output_tokens: integer(2, MAX_OUTPUT_TOKENS).optional(),
  concurrency: integer(1, MAX_CONCURRENCY).optional(),
  corpus: oneOrMore(text).optional(),
  windows: integer(1, 2 ** 24).optional(),
  window_tokens: integer(MIN_WINDOW_TOKENS, 2 ** 24).optional(),
  tasks: text.optional(),
  answer_tokens: integer(1, MAX_OUTPUT_TOKENS).optional(),
  floor: floor.optional(),
  sweep: sweep.optional(),
};

/** Without the keys that were left empty, so that they overrule nothing. */
function camelCased(fields: object): Record<string, unknown> {
  const rename = (key: string): string => key.replace(/_(.)/g, (_, letter: string) => letter.toUpperCase());
  return Object.fromEntries(
    Object.entries(fields).flatMap(([key, value]) => (value === undefined ? [] : [[rename(key), value]])),
  );
}

function requestOf({
  floor = {},
  sweep,
  ...rest
}: {
  floor?: object | undefined;
  sweep?: object | undefined;
}): GoalRequest {
  return { ...camelCased(rest), ...camelCased(floor), ...(sweep && { sweep: camelCased(sweep) }) };
}

/** `strong` overrules `weak` key by key, and knob by knob. */
export function overruled(weak: GoalRequest, strong: GoalRequest): GoalRequest {
  return { ...weak, ...strong, sweep: weak.sweep || strong.sweep ? { ...weak.sweep, ...strong.sweep } : undefined };
}

const schema = checked(
  mapping({
    ...goalKeys,
    budget: parsed(parseDuration).optional(),
    rounds: integer(1, MAX_ROUNDS).optional(),
    stages: z
      .array(mapping({ name: text, ...goalKeys }))
      .min(1, "the list is empty")
      .max(MAX_STAGES, `the limit is ${MAX_STAGES} stages`)
      .optional(),
  }),
  ({ budget, rounds, stages, ...shared }) => {
    const repeat =
      stages?.findIndex(({ name }, at) => stages.slice(0, at).some((other) => sameName(other.name, name))) ?? -1;
    if (repeat >= 0) throw new FaultAt(["stages", repeat, "name"], "another stage has this name", "Rename one.");
    return { budget, rounds, stages: (stages ?? [{}]).map((goal) => overruled(requestOf(shared), requestOf(goal))) };
  },
);

/** Without a file, there is one goal with the defaults. */
export async function loadWorkflow(path: string | undefined): Promise<Workflow> {
  if (path === undefined) return { folder: resolve(), stages: [{}] };
  return { folder: dirname(resolve(path)), ...(await loadYamlFile(path, { what: "workflow", version: 1, schema })) };
}
