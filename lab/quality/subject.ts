import { loadModel } from "../../coordinator/inference/load.js";
import type { LoadedModel } from "../../coordinator/inference/loaded-model.js";
import type { LoadOptions } from "../../coordinator/inference/options.js";
import type { Prompt } from "../../coordinator/inference/prompt.js";
import { generate } from "../../coordinator/scheduling/generate.js";
import type { ModelLayout } from "../../models/layout.js";
import { outputsPerStep } from "./forcing.js";
import type { ReferenceShape } from "./reference-file.js";

/** A model file with the settings to run it by. */
export interface Subject {
  name: string;
  layout: ModelLayout;
  options: LoadOptions;
}

/** What a subject will be fed. */
export interface Exam {
  corpora: { shape: ReferenceShape }[];
  decode: boolean;
  prompts: Prompt[];
  answerTokens: number;
}

/** Loads with a context that holds the exam, and with empty caches, since a routing bias depends on what they hold. */
export async function withSubject<Result>(
  { layout, options }: Subject,
  { corpora, decode, prompts, answerTokens }: Exam,
  use: (model: LoadedModel) => Promise<Result>,
): Promise<Result> {
  const windowTokens = Math.max(...corpora.map(({ shape }) => shape.windowTokens));
  const ctx = prompts.reduce((most, { tokens }) => Math.max(most, tokens.length + answerTokens), windowTokens);
  const maxOutputs = outputsPerStep(windowTokens, corpora[0]?.shape.vocabularySize ?? 1, decode);
  const model = await loadModel(layout, { ...options, ctx, maxOutputs, cold: true });
  try {
    await model.settle();
    return await use(model);
  } finally {
    await model.close();
  }
}

/** Greedy replies, in order. */
export async function answerAll(model: LoadedModel, { prompts, answerTokens }: Exam): Promise<string[]> {
  const { signal } = model.plan.options;
  const replies: string[] = [];
  for (const prompt of prompts) {
    replies.push(
      (await generate(model, { prompt, maxTokens: answerTokens, sampling: { temperature: 0 }, reuse: false, signal }))
        .text,
    );
  }
  return replies;
}
