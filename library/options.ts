import { existsSync } from "node:fs";
import { inspect } from "node:util";
import { InvalidArgumentError } from "commander";
import { z } from "zod";
import type { ConnectOptions } from "../coordinator/cluster/connect.js";
import type { LoadOptions } from "../coordinator/inference/options.js";
import { PLANNED_KINDS } from "../coordinator/placement/candidates.js";
import { WIRE_MODES } from "../coordinator/placement/facts.js";
import type { PlacementChoice } from "../coordinator/placement/place-model.js";
import { messageOf, TitanError } from "../core/errors.js";
import { nearest } from "../core/nearest.js";
import { expandHome } from "../core/paths.js";
import type { OnProgress } from "../core/progress.js";
import { parseBudget, parseSize } from "../core/units.js";
import { isMapping } from "../core/yaml-schema.js";
import { MAX_REPEATS, MAX_SEED } from "../lab/bench/bench-file.js";
import { MAX_OUTPUT_TOKENS, MAX_PROMPTS } from "../lab/common/workload-schema.js";
import { looksLikeFile, plainName } from "../lab/traces/predictors.js";
import { BACKEND_CHOICES } from "../native/addon.js";
import { CACHE_TYPES, PREDICTORS } from "../native/engine.js";
import { POLICIES } from "../native/expert-cache.js";
import { flagValue, integerIn, numberIn, oneOf } from "./parsers.js";
import { parseRate } from "./rate.js";
import type * as Public from "./types.js";

/** Each is a process with an engine of its own. */
const MAX_LOCAL_WORKERS = 64;
const MAX_REPLICAS = 8;
const MAX_PREFETCH_WIDTH = 256;
const MAX_READERS = 64;

/** A flag's parser, or a schema for what no flag can be: a list, a function or a signal. */
type Reader = ((text: string) => unknown) | z.ZodType;
export type OptionTable = Record<string, Reader>;
/** A reader for each of a public type's options, and for no other. */
type TableFor<Options> = Record<keyof Options, Reader>;
export type OptionsOf<Table extends OptionTable> = {
  [Name in keyof Table]?: Table[Name] extends (text: string) => infer Value ? Value : z.output<Table[Name]>;
};

function parsePlacement(text: string): PlacementChoice {
  const words = ["auto", ...PLANNED_KINDS, "stages"] as const;
  const typed = text.trim().toLowerCase();
  const word = words.find((candidate) => candidate === typed);
  if (word) return word;
  const choices = `Choose from ${words.join(", ")}, or name a file that \`titan plan -o\` wrote.`;
  if (/[./]/.test(text) || existsSync(text)) return { file: text };
  throw new InvalidArgumentError(`Did you mean "${nearest(text, words)}"? ${choices}`);
}

function parsePrefetchWidth(text: string): number | "auto" {
  return text.trim().toLowerCase() === "auto" ? "auto" : integerIn(0, MAX_PREFETCH_WIDTH)(text);
}

function parsePredictor(text: string): LoadOptions["predictor"] {
  const name = PREDICTORS.find((known) => known === plainName(text));
  if (name || looksLikeFile(text)) return name ?? { file: text };
  throw new InvalidArgumentError(
    `Choose from ${PREDICTORS.join(", ")}, or name a file that \`titan trace fit\` wrote (transition, probe).`,
  );
}

function parseSpeculate(text: string): LoadOptions["speculate"] {
  const mode = (["off", "ngram", "mtp", "auto"] as const).find((known) => known === text.trim().toLowerCase());
  if (mode || /\.gguf$/i.test(text) || existsSync(expandHome(text))) return mode ?? { file: text };
  throw new InvalidArgumentError(
    "Choose off, ngram, mtp or auto, or name a draft model's or head's GGUF file on this machine.",
  );
}

function parsePromptCache(text: string): number {
  if (/^\s*(off|0)\s*$/i.test(text)) return 0;
  if (!/\d/.test(text)) throw new InvalidArgumentError("Write a size, such as 10 GB, or off.");
  return parseSize(text);
}

function parseSwitch(text: string): boolean {
  if (/^(true|yes|on|false|no|off)$/i.test(text)) return /^(true|yes|on)$/i.test(text);
  throw new InvalidArgumentError("Give true or false.");
}

const anyText = z.string("Give text.");
const name = anyText.min(1, "Give a name or a path.");
const texts = z.union([anyText.transform((text) => [text]), z.array(anyText)], "Give a list of strings.");
const names = texts.refine((list) => list.length > 0, "Name at least one.");
const signal = z.instanceof(AbortSignal, { error: "Give an AbortSignal." });
const callback = <Callback>(): z.ZodType<Callback> =>
  z.custom<Callback>((value) => typeof value === "function", "Give a function.");
const MESSAGES_HINT = 'Give a list of { role, content }, where role is "system", "user" or "assistant".';
const message = z.object(
  { role: z.enum(["system", "user", "assistant"], MESSAGES_HINT), content: z.string(MESSAGES_HINT) },
  MESSAGES_HINT,
);

const PLACING = {
  placement: parsePlacement,
  memory: flagValue(parseBudget),
  workerMemory: flagValue(parseBudget),
  capacity: integerIn(1, 65_536),
  replicas: integerIn(0, MAX_REPLICAS),
  replan: parseSwitch,
  wire: oneOf(WIRE_MODES),
  ctx: integerIn(1, 2 ** 24),
  cacheType: oneOf(CACHE_TYPES),
  threads: integerIn(1, 1024),
  backend: oneOf(BACKEND_CHOICES),
};

/** What makes one load differ from another on the same cluster. Each is also a setting of a benchmark's arm. */
export const ENGINE = {
  ...PLACING,
  policy: oneOf(POLICIES),
  predictor: parsePredictor,
  prefetchWidth: parsePrefetchWidth,
  readers: integerIn(1, MAX_READERS),
  pageCache: parseSwitch,
  cold: parseSwitch,
  hedge: parseSwitch,
  routeBias: numberIn(0, 10),
  routeKeep: integerIn(1, 256),
  speculate: parseSpeculate,
  stock: parseSwitch,
};

const CLUSTER = { cluster: name, nodes: names, localWorkers: integerIn(0, MAX_LOCAL_WORKERS), signal, ...PLACING };
const DOWNLOAD = { yes: parseSwitch, onProgress: callback<OnProgress>() };
const concurrency = integerIn(1, 256);

/** The options of each function. The commands' flags take their parsers from here. */
export const TABLES = {
  loadModel: {
    ...CLUSTER,
    ...DOWNLOAD,
    ...ENGINE,
    parallel: integerIn(1, 64),
    promptCache: flagValue(parsePromptCache),
  } satisfies TableFor<Public.ModelOptions>,
  generate: {
    prompt: anyText,
    messages: z.array(message, MESSAGES_HINT),
    system: anyText,
    raw: parseSwitch,
    maxTokens: integerIn(1, 2 ** 24),
    temperature: numberIn(0, 100),
    seed: integerIn(0, MAX_SEED),
    topK: integerIn(0, 2 ** 24),
    topP: numberIn(0, 1),
    minP: numberIn(0, 1),
    repeatPenalty: numberIn(0.01, 100),
    frequencyPenalty: numberIn(-2, 2),
    presencePenalty: numberIn(-2, 2),
    stop: texts,
    signal,
    onText: callback<(text: string) => void>(),
  } satisfies TableFor<Public.GenerateOptions>,
  plan: {
    ...CLUSTER,
    paper: parseSwitch,
    concurrency,
    type: name,
    promptTokens: integerIn(1, 2 ** 24),
    traces: names,
    output: name,
  } satisfies TableFor<Public.PlanOptions>,
  deploy: {
    ...CLUSTER,
    ...DOWNLOAD,
    concurrency,
    dryRun: parseSwitch,
    bwlimit: parseRate,
    verify: parseSwitch,
    prune: parseSwitch,
    full: parseSwitch,
  } satisfies TableFor<Public.DeployOptions>,
  gate: {
    ...CLUSTER,
    ...DOWNLOAD,
    ...ENGINE,
    file: name,
    only: names,
    baseline: name,
    output: name,
    junit: name,
    strict: parseSwitch,
    workload: name,
    prompts: integerIn(1, MAX_PROMPTS),
    maxTokens: integerIn(1, MAX_OUTPUT_TOKENS),
    repeats: integerIn(1, MAX_REPEATS),
    warmup: integerIn(0, 100),
    seed: integerIn(0, MAX_SEED),
    tag: anyText,
  } satisfies TableFor<Public.GateOptions>,
};

const CONFLICTS = [
  ["capacity", "memory"],
  ["capacity", "workerMemory"],
  ["paper", "localWorkers"],
  ["messages", "prompt"],
  ["messages", "raw"],
  ["system", "raw"],
] as const;

/** `label` names the option in an error. */
export function readValue<Value = unknown>(reader: Reader, label: string, value: unknown): Value {
  const isScalar = ["string", "number", "boolean"].includes(typeof value);
  try {
    return (typeof reader === "function" ? reader(isScalar ? String(value) : "") : reader.parse(value)) as Value;
  } catch (error) {
    const hint = error instanceof z.ZodError ? error.issues[0]?.message : messageOf(error);
    const shown = isScalar ? `"${value}"` : inspect(value, { depth: 0, maxArrayLength: 3, maxStringLength: 40 });
    throw new TitanError("invalid_input", `${shown} is not a value of ${label}`, { hint });
  }
}

export const readModelName = (value: unknown): string => readValue(name, "the model's name", value);

/** Reads options as a program wrote them, and gives them as the command line's parsers would. */
export function readOptions<Table extends OptionTable>(table: Table, written: unknown): OptionsOf<Table> {
  const known = Object.keys(table);
  const listed = `The options are ${known.join(", ")}.`;
  if (!isMapping(written)) throw new TitanError("invalid_input", "the options must be an object", { hint: listed });
  const read: Record<string, unknown> = {};
  for (const [option, value] of Object.entries(written)) {
    if (value === undefined || value === null) continue;
    if (!known.includes(option)) {
      throw new TitanError("invalid_input", `there is no option "${option}"`, {
        hint: `Did you mean "${nearest(option, known)}"? ${listed}`,
      });
    }
    read[option] = readValue(table[option] as Reader, option, value);
  }
  const clash = CONFLICTS.find((pair) => pair.every((option) => (read[option] ?? false) !== false));
  if (!clash) return read as OptionsOf<Table>;
  throw new TitanError("invalid_input", clash.join(" cannot be combined with "), { hint: "Leave one of the two out." });
}

/** For connectCluster. */
export function connectOptions(options: LoadOptions): ConnectOptions {
  const { cluster, nodes, localWorkers, backend, threads, signal } = options;
  return { clusterFile: cluster, nodes, localWorkers, backend, threads, signal };
}
