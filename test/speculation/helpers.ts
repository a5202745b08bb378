import { NGRAM_DRAFTER } from "../../coordinator/inference/speculation/drafter.js";
import { Speculator } from "../../coordinator/inference/speculation/speculator.js";
import { generate } from "../../coordinator/scheduling/generate.js";
import { generatedModel } from "../support/generated-models.js";
import { withLoaded } from "../support/logits.js";

/** With every expert in use, rounding cannot change the routing. */
export const steadyModel = (form = "qwen3moe", more = {}) =>
  generatedModel(form, { layers: 3, experts: 2, k: 2, expertType: "f32", denseType: "f32", ...more });

export const promptOf = (seed, length) =>
  Array.from({ length }, (_, at) => 3 + ((seed * 131 + at * at * 7 + at) % 256));

/** Every step seems to take the same long time, so the depth does not depend on this machine's clock. */
export function withSpeculation(path, options, use) {
  return withLoaded(path, { wire: "fast", threads: 1, ctx: 512, speculate: "ngram", ...options }, (model) => {
    const step = model.step.bind(model);
    model.step = async (...given) => ({ ...(await step(...given)), elapsedMs: 1e6 });
    return use(model);
  });
}

/**
 * Makes the model guess from `texts`, which hold prompts and their answers, but wrongly at every 7th position.
 * With `verifyTokens`, stages verify a lone answer's guesses in such pieces.
 */
export function guessFrom(model, texts, verifyTokens?) {
  const foresee = ({ tokens }, count) => {
    const text = texts.find((one) => tokens.every((token, at) => one[at] === token)) ?? [];
    const spoilt = text.map((token, at) => (at % 7 === 0 ? 3 + (token % 200) : token));
    const free = spoilt.slice(tokens.length, tokens.length + count);
    return { kinds: free.map(() => 32), free };
  };
  model.speculator = new Speculator({ ...NGRAM_DRAFTER, foresee }, 15, 1, model.plan.speculation.maxDepth);
  const propose = model.speculator.propose.bind(model.speculator);
  model.speculator.propose = async (step) => ({
    ...(await propose(step)),
    ...(step.all.length === 1 && { verifyTokens }),
  });
}

export async function plainly(model, use) {
  const { speculator } = model;
  model.speculator = undefined;
  return use().finally(() => Object.assign(model, { speculator }));
}

export const answer = (model, tokens, more = {}) =>
  generate(model, {
    prompt: { tokens, stops: [] },
    maxTokens: 48,
    ignoreEnd: true,
    reuse: false,
    sampling: { temperature: 0 },
    ...more,
  });

/** Sampling among a few tokens, whose odds the model still sets. A text of so few repeats itself by chance. */
export const among = (tokens, seed) => ({
  seed,
  temperature: 1,
  minP: 0,
  topP: 1,
  logitBias: tokens.map((token) => ({ token, bias: 40 })),
});
