import { generate } from "../../../coordinator/inference/generate.js";
import type { LoadedModel } from "../../../coordinator/inference/loaded-model.js";
import { makePrompt } from "../../../coordinator/inference/prompt.js";
import { type Usage, usageSince } from "../../../coordinator/inference/usage.js";
import type { Scheduler } from "../../../coordinator/scheduling/scheduler.js";
import type { Answer, Input } from "./timing.js";

export interface Answered {
  answers: Answer[];
  total: Usage;
  decode: Usage;
}

/** As `titan run` answers. `cached` is what the context holds of the conversation's earlier turns. */
export async function answerAlone(
  model: LoadedModel,
  input: Input,
  length: number,
  seed: number,
  cached: number[],
): Promise<Answered> {
  const { tokens } = await makePrompt(model.engine, input);
  const arrivalsMs: number[] = [];
  const startMs = performance.now();
  const { text, promptTokens, cachedTokens, total, decode } = await generate(model, {
    prompt: { tokens, stops: [] },
    maxTokens: length,
    ignoreEnd: true,
    sampling: { temperature: 0, seed },
    cached,
    onToken: () => arrivalsMs.push(performance.now() - startMs),
  });
  return {
    answers: [{ text, promptTokens, cachedTokens, generatedTokens: arrivalsMs.length, arrivalsMs }],
    total,
    decode,
  };
}

/** As `titan serve` answers requests that arrive at once. Every prompt is computed whole. */
export async function answerTogether(
  model: LoadedModel,
  scheduler: Scheduler,
  inputs: Input[],
  length: number,
  seed: number,
): Promise<Answered> {
  const prompts = await Promise.all(inputs.map((input) => makePrompt(model.engine, input)));
  const atStart = model.usage();
  let afterPrefill = atStart;
  const startMs = performance.now();
  const answers = await Promise.all(
    prompts.map(async ({ tokens: prompt }): Promise<Answer> => {
      const [tokens, arrivalsMs]: [number[], number[]] = [[], []];
      const onToken = (token: number): void => {
        arrivalsMs.push(performance.now() - startMs);
        if (tokens.push(token) === 1) afterPrefill = model.usage();
      };
      const sampling = { temperature: 0, seed };
      const result = await scheduler.submit({
        prompt,
        maxTokens: length,
        ignoreEnd: true,
        reuse: false,
        sampling,
        onToken,
      });
      const text = Buffer.concat(tokens.map((token) => model.engine.piece(token))).toString();
      return {
        text,
        promptTokens: result.promptTokens,
        cachedTokens: result.cachedTokens,
        generatedTokens: tokens.length,
        arrivalsMs,
      };
    }),
  );
  const atEnd = model.usage();
  return { answers, total: usageSince(atEnd, atStart), decode: usageSince(atEnd, afterPrefill) };
}
