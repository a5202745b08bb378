import { feedAll } from "../../coordinator/inference/feed.js";
import type { LoadedModel } from "../../coordinator/inference/loaded-model.js";
import { titanHome } from "../../core/paths.js";
import { median } from "../../core/statistics.js";
import { generateModel } from "../../models/generated/generate.js";
import { variedTokens } from "../../models/generated/random.js";
import { onPath } from "./paths.js";
import type { Speed, Tasks } from "./tasks.js";

const [PROMPT_TOKENS, DECODED_TOKENS] = [512, 64];
const MAX_ROUNDS = 5;
/** A slow device gets fewer rounds. */
const ENOUGH_MS = 20_000;

type Rates = Record<"prefill" | "decode", number>;

/** Tokens a second, with `each` to a step. */
async function rateOf(model: LoadedModel, tokens: number[], from: number, each: number): Promise<number> {
  await model.sequences.rollback(0, from);
  const startMs = performance.now();
  await feedAll(model, tokens, { from, chunk: each, outputs: each === 1 ? "all" : "last" });
  return (1000 * tokens.length) / (performance.now() - startMs);
}

async function ratesOf(model: LoadedModel, tokens: number[]): Promise<Rates> {
  return {
    prefill: await rateOf(model, tokens.slice(0, PROMPT_TOKENS), 0, model.plan.context.chunkTokens),
    decode: await rateOf(model, tokens.slice(PROMPT_TOKENS), PROMPT_TOKENS, 1),
  };
}

/** The two take turns to go first. A round before those that count compiles the kernels. */
async function race(stock: LoadedModel, own: LoadedModel, tokens: number[]): Promise<{ stock: Rates; own: Rates }[]> {
  await own.settle();
  for (const model of [stock, own]) await ratesOf(model, tokens);
  const rounds = [];
  const endMs = performance.now() + ENOUGH_MS;
  while (rounds.length < MAX_ROUNDS && performance.now() < endMs) {
    // An object's fields are evaluated in the order in which they are written.
    if (rounds.length % 2 === 0) rounds.push({ stock: await ratesOf(stock, tokens), own: await ratesOf(own, tokens) });
    else rounds.push({ own: await ratesOf(own, tokens), stock: await ratesOf(stock, tokens) });
  }
  return rounds;
}

/** Times one path beside stock llama.cpp. Only those two are in memory. */
export async function time({ shape, path, ...options }: Tasks["time"]["ask"]): Promise<Tasks["time"]["answer"]> {
  const { layers = 4, vocabulary = 320 } = shape;
  const file = await generateModel("qwen3moe", { ...shape, layers, vocabulary, folder: titanHome() });
  const tokens = variedTokens(PROMPT_TOKENS + DECODED_TOKENS, vocabulary);
  const rounds = await onPath(file, "stock", options, (stock) =>
    onPath(file, path, options, (own) => race(stock, own, tokens)),
  );
  const speed = (phase: keyof Rates): Speed => {
    const ratios = rounds.map(({ own, stock }) => own[phase] / stock[phase]);
    return {
      tps: median(rounds.map(({ own }) => own[phase])),
      stock_tps: median(rounds.map(({ stock }) => stock[phase])),
      ratio: median(ratios),
      ratio_range: [Math.min(...ratios), Math.max(...ratios)],
    };
  };
  const extraMs = median(rounds.map(({ own, stock }) => 1000 / own.decode - 1000 / stock.decode));
  return {
    rounds: rounds.length,
    prefill: speed("prefill"),
    decode: speed("decode"),
    extra_ms_per_layer: extraMs / layers,
  };
}
