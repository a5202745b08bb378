import type { LoadedModel } from "../../../coordinator/inference/loaded-model.js";
import { makePrompt } from "../../../coordinator/inference/prompt.js";
import { type Usage, usageSince } from "../../../coordinator/inference/usage.js";
import { generate } from "../../../coordinator/scheduling/generate.js";
import type { Answer, Asking, Input } from "./timing.js";

export interface Answered {
  answers: Answer[];
  total: Usage;
  decode: Usage;
}

/** Answers prompts that arrive at once. */
export async function answerAll(
  model: LoadedModel,
  inputs: Input[],
  { length, seed, reuse }: Asking,
): Promise<Answered> {
  const prompts = await Promise.all(inputs.map((input) => makePrompt(model.engine, input)));
  const request = { maxTokens: length, ignoreEnd: true, reuse, sampling: { temperature: 0, seed } };
  const atStart = model.usage();
  let afterPrefill = atStart;
  const startMs = performance.now();
  const answers = await Promise.all(
    prompts.map(async ({ tokens }): Promise<Answer> => {
      const arrivalsMs: number[] = [];
      const onToken = (): void => {
        if (arrivalsMs.push(performance.now() - startMs) === 1) afterPrefill = model.usage();
      };
      const prompt = { tokens, stops: [] };
      const { text, promptTokens, cachedTokens } = await generate(model, { ...request, prompt, onToken });
      return { text, promptTokens, cachedTokens, generatedTokens: arrivalsMs.length, arrivalsMs };
    }),
  );
  const atEnd = model.usage();
  return { answers, total: usageSince(atEnd, atStart), decode: usageSince(atEnd, afterPrefill) };
}
