import type { StepEntry, StepResult } from "../../native/engine.js";
import type { LoadedModel } from "./loaded-model.js";
import { checkFits } from "./prompt.js";
import { CacheLost } from "./sequences.js";

export interface FeedOptions {
  /** The tokens that the sequence keeps from earlier. By default, none. */
  from?: number | undefined;
  /** The tokens of one step. By default, as many as the model takes. */
  chunk?: number | undefined;
  /** Which tokens get logits: `last` is the last of all. `logits` also returns them. */
  outputs?: "none" | "last" | "all" | undefined;
  logits?: boolean | undefined;
  /** Draws a token after the last, with the sampler that the caller has set. */
  sample?: boolean | undefined;
  signal?: AbortSignal | undefined;
}

/**
 * Feeds given tokens to the model's first sequence, and yields each step. It is for tools that measure, and no request
 * may run meanwhile. The caller may add to `tokens` as it goes. If the cache is lost, the past is computed again.
 */
export async function* feed(
  model: LoadedModel,
  tokens: readonly number[],
  { from = 0, chunk, outputs = "last", logits, sample = false, signal }: FeedOptions = {},
): AsyncGenerator<StepResult & { entry: StepEntry }> {
  const { sequences, plan } = model;
  const { chunkTokens, contextTokens } = plan.context;
  checkFits(from + tokens.length, contextTokens, plan.layout.contextLength);
  const text = sequences.all[0]?.tokens.slice(0, from) ?? [];
  if (sequences.all[0]?.tokens.length !== from) await sequences.rollback(0, from);
  for (let fed = 0; fed < tokens.length; ) {
    while (sequences.needsReset) await sequences.reset();
    if (from + tokens.length > model.contextTokens) throw model.contextLost(from + tokens.length);
    const position = sequences.all[0]?.tokens.length ?? 0;
    const isPast = position < text.length;
    const part = isPast
      ? text.slice(position, position + chunkTokens)
      : tokens.slice(fed, fed + (chunk ?? chunkTokens));
    const ends = !isPast && fed + part.length === tokens.length;
    const wanted = isPast ? 0 : { none: 0, last: Number(ends), all: part.length }[outputs];
    const entry = { sequence: 0, position, tokens: part, outputs: wanted, sample: sample && ends };
    const result = await model.step([entry], { logits: logits && wanted > 0, signal }).catch((error: unknown) => {
      if (!(error instanceof CacheLost)) throw error;
    });
    if (!result || isPast) continue;
    text.push(...part);
    fed += part.length;
    yield { ...result, entry };
  }
}

/** Feeds tokens for the time that it takes. */
export async function feedAll(model: LoadedModel, tokens: readonly number[], options?: FeedOptions): Promise<void> {
  for await (const _ of feed(model, tokens, options));
}

/**
 * Yields each step's logits: a row of the vocabulary for each token. The first `promptTokens` go in chunks of the
 * model's `maxOutputs`, as a prompt does, and the rest one at a time, as in decoding.
 */
export async function* forcedLogits(
  model: LoadedModel,
  tokens: readonly number[],
  {
    promptTokens = tokens.length,
    signal,
  }: { promptTokens?: number | undefined; signal?: AbortSignal | undefined } = {},
): AsyncGenerator<Float32Array> {
  const options = { outputs: "all", logits: true, signal } as const;
  const prompt = feed(model, tokens.slice(0, promptTokens), { ...options, chunk: model.plan.context.maxOutputs });
  for await (const { logits } of prompt) yield logits;
  const rest = feed(model, tokens.slice(promptTokens), { ...options, from: promptTokens, chunk: 1 });
  for await (const { logits } of rest) yield logits;
}
