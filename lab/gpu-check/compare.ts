import { forcedLogits } from "../../coordinator/inference/feed.js";
import type { LoadedModel } from "../../coordinator/inference/loaded-model.js";
import { TitanError } from "../../core/errors.js";
import { titanHome } from "../../core/paths.js";
import { percentile } from "../../core/statistics.js";
import { generateModel } from "../../models/generated/generate.js";
import { variedTokens } from "../../models/generated/random.js";
import { klDivergence } from "../common/kl-divergence.js";
import { onPath } from "./paths.js";
import { withSteadyRouting } from "./steady-routing.js";
import { type Divergence, MODELS, type Tasks } from "./tasks.js";

/** The fewest for which Metal uses its prefill kernels for experts. With more, stock crashes Mesa 22's lavapipe. */
const PROMPT_TOKENS = 32;
const VOCABULARY = 320;
const TOKENS = variedTokens(PROMPT_TOKENS + 12, VOCABULARY);

const files = new Map<string, string>();
const references = new Map<string, Float32Array[]>();

export async function modelFile(model: string): Promise<string> {
  const { form, ...options } = MODELS[model] as (typeof MODELS)[string];
  const shape = { ...options, layers: 8, vocabulary: VOCABULARY, folder: titanHome() };
  const file = files.get(model) ?? (await withSteadyRouting(await generateModel(form, shape)));
  files.set(model, file);
  return file;
}

async function logitRows(model: LoadedModel): Promise<Float32Array[]> {
  const rows: Float32Array[] = [];
  for await (const logits of forcedLogits(model, TOKENS, { promptTokens: PROMPT_TOKENS })) {
    if (!logits.every(Number.isFinite)) throw new TitanError("internal", "some logits are not numbers");
    if (logits.every((value) => value === logits[0])) throw new TitanError("internal", "all logits are equal");
    for (let at = 0; at < logits.length; at += VOCABULARY) rows.push(logits.slice(at, at + VOCABULARY));
  }
  return rows;
}

function summarise(divergences: number[]): Divergence {
  return { median_kl: percentile(divergences, 0.5), largest_kl: Math.max(...divergences) };
}

/** Feeds the same tokens to stock llama.cpp and to one path: a prompt in one step, and then one at a time. */
export async function compare({ backend, model, path }: Tasks["compare"]["ask"]): Promise<Tasks["compare"]["answer"]> {
  const file = await modelFile(model);
  const common = { backend, threads: 1, chunk: PROMPT_TOKENS, maxOutputs: PROMPT_TOKENS };
  const stock = references.get(model) ?? (await onPath(file, "stock", common, logitRows));
  references.set(model, stock);
  const own = await onPath(file, path, { ...common, ...(path === "stock" && { maxOutputs: 1 }) }, logitRows);
  const divergences = stock.map((row, at) => klDivergence(row, own[at] as Float32Array));
  return {
    prefill: summarise(divergences.slice(0, PROMPT_TOKENS)),
    decode: summarise(divergences.slice(PROMPT_TOKENS)),
  };
}
