import { z } from "zod";
import type { AnswerOptions } from "../answer.js";
import { optional } from "../http/body.js";
import { MAX_BIASES, MAX_CHOICES, MAX_STOP_LENGTH, MAX_STOPS } from "../limits.js";

/** llama.cpp takes the next value to mean a random seed. */
const SEEDS = 2 ** 32 - 1;

const within = (min: number, max: number) => optional(z.number().min(min).max(max));
/** llama.cpp's clients send -1 for no limit. */
export const tokenLimit = optional(z.int().refine((limit) => limit > 0 || limit === -1, "expected 1 or more"));
export const stopList = z.array(z.string().max(MAX_STOP_LENGTH)).max(MAX_STOPS);

/** What all three generating routes take. The last four are llama.cpp's own. */
export const samplingFields = {
  model: optional(z.string()),
  stream: optional(z.boolean()),
  temperature: within(0, 100),
  top_p: within(0, 1),
  top_k: optional(z.int32().min(-1)),
  seed: optional(z.number().refine(Number.isInteger, "expected an integer")),
  min_p: within(0, 1),
  repeat_penalty: within(0.01, 100),
  grammar: optional(z.string()),
  ignore_eos: optional(z.boolean()),
};

export const openAiFields = z.object({
  ...samplingFields,
  stream_options: optional(z.object({ include_usage: optional(z.boolean()) })),
  n: optional(z.int().min(1).max(MAX_CHOICES)),
  max_tokens: tokenLimit,
  max_completion_tokens: tokenLimit,
  stop: optional(z.preprocess((stop) => (typeof stop === "string" ? [stop] : stop), stopList)),
  frequency_penalty: within(-2, 2),
  presence_penalty: within(-2, 2),
  logit_bias: optional(
    z
      .record(z.string().regex(/^\d+$/), z.number().min(-100).max(100))
      .refine((biases) => Object.keys(biases).length <= MAX_BIASES, `expected at most ${MAX_BIASES} tokens`),
  ),
});

export type OpenAiFields = z.output<typeof openAiFields>;

export function answerOptions(fields: Partial<OpenAiFields>, logprobs?: number): AnswerOptions {
  const limit = fields.max_completion_tokens ?? fields.max_tokens;
  return {
    maxTokens: limit === -1 ? undefined : limit,
    stops: fields.stop,
    ignoreEnd: fields.ignore_eos,
    sampling: {
      seed: fields.seed === undefined || fields.seed === -1 ? undefined : Math.abs(fields.seed) % SEEDS,
      temperature: fields.temperature,
      topK: fields.top_k,
      topP: fields.top_p,
      minP: fields.min_p,
      repeatPenalty: fields.repeat_penalty,
      frequencyPenalty: fields.frequency_penalty,
      presencePenalty: fields.presence_penalty,
      logitBias: Object.entries(fields.logit_bias ?? {}).map(([token, bias]) => ({ token: Number(token), bias })),
      logprobs,
    },
  };
}

/** Each of a request's `n` answers needs a seed of its own. */
export function forChoice(options: AnswerOptions, index: number): AnswerOptions {
  const { seed } = options.sampling;
  return { ...options, sampling: { ...options.sampling, seed: seed === undefined ? seed : (seed + index) % SEEDS } };
}
