import { join, resolve } from "node:path";
import { feed } from "../../coordinator/inference/feed.js";
import type { LoadedModel } from "../../coordinator/inference/loaded-model.js";
import type { LoadOptions } from "../../coordinator/inference/options.js";
import { makePrompt } from "../../coordinator/inference/prompt.js";
import { USUAL_CHUNK } from "../../coordinator/placement/admission.js";
import { TitanError } from "../../core/errors.js";
import type { ModelLayout } from "../../models/layout.js";
import { type Shape, shapeOf } from "../../models/routing/shape.js";
import type { Sampling } from "../../native/engine.js";
import { NO_EXPERT, type RecordedLayer } from "../../native/routing.js";
import { JOINS_BATCH, SKIPS_LAST_LAYER } from "../../native/simulator.js";
import type { WorkloadPrompt } from "../common/workload.js";
import { INDEX_NAME, type Index, writeIndex } from "./formats/index-file.js";
import { type PromptArrays, writeNpzPrompt } from "./formats/npz-prompt.js";
import { sizesOf } from "./trace.js";

const MAX_NAME_LENGTH = 60;

export interface CollectRequest {
  maxTokens: number;
  sampling: Sampling;
  signal?: AbortSignal | undefined;
}

const guessCountOf = ({ k, experts }: Shape): number => Math.min(2 * k, experts);

/** What a model must be loaded with. Every token is an output, or llama.cpp would skip its last layer. */
export function tracingOptions(layout: ModelLayout): LoadOptions {
  return { recordedGuesses: guessCountOf(shapeOf(layout)), chunk: USUAL_CHUNK, maxOutputs: USUAL_CHUNK };
}

/** Turns rows by layer into rows by token. */
function interleave<Values extends Uint16Array | Float32Array>(layers: Values[], into: Values, tokens: number): Values {
  const length = into.length / (tokens * layers.length);
  for (const [layer, values] of layers.entries()) {
    for (let token = 0; token * length < values.length; token++) {
      into.set(values.subarray(token * length, (token + 1) * length), (token * layers.length + layer) * length);
    }
  }
  return into;
}

function arraysOf(recorded: RecordedLayer[], shape: Shape, tokens: number): Omit<PromptArrays, "flags" | "phases"> {
  if (recorded.length !== shape.layers || recorded.some(({ topk }) => topk.length !== tokens * shape.k)) {
    throw new TitanError("unsupported", "this model does not route every token once in every layer", {
      hint: "Its routing does not fit a trace.",
    });
  }
  const rows = tokens * shape.layers;
  const column = <Name extends keyof RecordedLayer>(name: Name): RecordedLayer[Name][] =>
    recorded.map((layer) => layer[name]);
  return {
    topk: interleave(column("topk"), new Uint16Array(rows * shape.k), tokens),
    probs: interleave(column("probs"), new Float32Array(rows * shape.experts), tokens),
    guesses: interleave(column("guesses"), new Uint16Array(rows * guessCountOf(shape)).fill(NO_EXPERT), tokens),
  };
}

/** Answers one prompt in the steps that `generate` would take, and returns the routing of every token that was fed. */
export async function tracePrompt(
  model: LoadedModel,
  prompt: number[],
  { maxTokens, sampling, signal }: CollectRequest,
): Promise<{ arrays: PromptArrays; tokens: number[] }> {
  const { engine, plan } = model;
  const { contextTokens } = plan.context;
  await engine.setSampler(0, sampling, prompt);
  await engine.takeRouting();
  const tokens = [...prompt];
  const skips = plan.layout.layers.at(-1)?.index === plan.layout.blockCount - 1 ? SKIPS_LAST_LAYER : 0;
  const flags: number[] = [];
  for await (const { entry, sampled } of feed(model, tokens, { outputs: "all", sample: true, signal })) {
    const { position, tokens: fed, sample } = entry;
    for (const at of fed.keys())
      flags.push((at > 0 ? JOINS_BATCH : 0) | (position + at < prompt.length - 1 ? skips : 0));
    const next = sampled[0] as number;
    const hasRoom = tokens.length - prompt.length + 1 < maxTokens && tokens.length < contextTokens;
    if (sample && hasRoom && !engine.endsGeneration(next)) tokens.push(next);
  }
  const arrays = arraysOf(await engine.takeRouting(), shapeOf(plan.layout), tokens.length);
  const phases = tokens.map((_, at) => (at < prompt.length ? "0" : "1"));
  return { arrays: { ...arrays, phases, flags: Uint8Array.from(flags) }, tokens };
}

/** A file's name for each prompt, distinct even where the file system ignores case. */
function fileNames(prompts: WorkloadPrompt[]): string[] {
  const taken = new Set<string>();
  return prompts.map(({ id }, at) => {
    const plain = id
      .normalize()
      .replace(/[^\p{L}\p{N}_]+/gu, "-")
      .replace(/^-/, "");
    let name = [...plain].slice(0, MAX_NAME_LENGTH).join("") || "prompt";
    while (taken.has(name.toLowerCase())) name += `-${at + 1}`;
    taken.add(name.toLowerCase());
    return name;
  });
}

/** Writes each prompt's trace as it ends, and then the index, so that an interrupted run keeps what it has done. */
export async function collectTraces(
  model: LoadedModel,
  prompts: WorkloadPrompt[],
  folder: string,
  request: CollectRequest & { onPrompt?: (name: string, tokens: number) => void },
): Promise<Index> {
  const { layout } = model.plan;
  const shape = shapeOf(layout);
  const index: Index = {
    ...shape,
    source: join(folder, INDEX_NAME),
    statesExperts: true,
    sizes: sizesOf(layout),
    model: { name: layout.name, path: resolve(layout.files[0]?.path ?? ""), width: layout.width },
    prompts: [],
  };
  const names = fileNames(prompts);
  for (const [at, { family, split, input }] of prompts.entries()) {
    const name = names[at] as string;
    const { arrays, tokens } = await tracePrompt(model, (await makePrompt(model.engine, input)).tokens, request);
    await writeNpzPrompt(join(folder, `${name}.npz`), shape, arrays, tokens);
    index.prompts.push({ name, family, split });
    await writeIndex(index);
    request.onPrompt?.(name, tokens.length);
  }
  return index;
}
