import type { LoadedModel } from "./loaded-model.js";
import { checkFits } from "./prompt.js";

/**
 * Feeds given tokens to the model's first sequence, and yields each step's logits: a row of the vocabulary for each
 * token. The first `promptTokens` go in chunks, as a prompt does, and the rest one at a time, as in decoding.
 * A chunk is as long as the model's `maxOutputs`.
 */
export async function* forcedLogits(
  model: LoadedModel,
  tokens: readonly number[],
  {
    promptTokens = tokens.length,
    signal,
  }: { promptTokens?: number | undefined; signal?: AbortSignal | undefined } = {},
): AsyncGenerator<Float32Array> {
  const { context, layout } = model.plan;
  checkFits(tokens.length, context.contextTokens, layout.contextLength);
  await model.engine.rollback(0, 0);
  for (let position = 0; position < tokens.length; ) {
    const count = Math.max(1, Math.min(context.maxOutputs, promptTokens - position));
    const fed = tokens.slice(position, position + count);
    const entry = { sequence: 0, position, tokens: fed, outputs: fed.length, sample: false };
    yield (await model.step([entry], { logits: true, signal })).logits;
    position += count;
  }
}

function logSoftmax(logits: Float32Array): Float64Array {
  const largest = logits.reduce((most, value) => Math.max(most, value), -Infinity);
  const shift = largest + Math.log(logits.reduce((sum, value) => sum + Math.exp(value - largest), 0));
  return Float64Array.from(logits, (value) => value - shift);
}

/** KL(reference ‖ other) in nats, for one token's logits. */
export function klDivergence(reference: Float32Array, other: Float32Array): number {
  const q = logSoftmax(other);
  const kl = logSoftmax(reference).reduce(
    (sum, p, i) => (p === -Infinity ? sum : sum + Math.exp(p) * (p - (q[i] ?? 0))),
    0,
  );
  return Math.max(0, kl);
}
