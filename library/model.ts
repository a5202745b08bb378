import { loadModel } from "../coordinator/inference/load.js";
import type { LoadedModel } from "../coordinator/inference/loaded-model.js";
import type { SizeContext } from "../coordinator/inference/model-facts.js";
import type { LoadOptions } from "../coordinator/inference/options.js";
import { type Message, makePrompt } from "../coordinator/inference/prompt.js";
import { type GenerateRequest, generate } from "../coordinator/scheduling/generate.js";
import { TitanError, toTitanError } from "../core/errors.js";
import { sum } from "../core/statistics.js";
import { formatBytes } from "../core/units.js";
import { readLayout } from "../models/read-layout.js";
import { type ResolveOptions, resolveModel } from "../models/resolve.js";
import { type OptionsOf, readOptions, TABLES } from "./options.js";
import type { Answer, GenerateOptions, Model } from "./types.js";

/** About four million tokens. */
const MAX_PROMPT_BYTES = 16e6;

/** `yes` answers the question before a large download. Otherwise `confirm` asks it. */
export type FetchOptions = ResolveOptions & { yes?: boolean | undefined };
type AnswerOptions = OptionsOf<typeof TABLES.generate>;

/** The local GGUF that a model's name stands for. */
export function fetchModel(name: string, { yes, confirm, type, signal, onProgress }: FetchOptions): Promise<string> {
  return resolveModel(name, { type, signal, onProgress, confirm: yes ? () => true : confirm });
}

/** Gets a model and loads it. The caller closes it. */
export async function openModel(
  name: string,
  options: LoadOptions & FetchOptions & { sizeContext?: SizeContext },
): Promise<LoadedModel> {
  const layout = await readLayout(await fetchModel(name, options));
  return loadModel(layout, { ...options, speculate: options.speculate ?? "auto" }, options.sizeContext);
}

export function checkPromptSize(bytes: number): void {
  if (bytes <= MAX_PROMPT_BYTES) return;
  throw new TitanError("invalid_input", `the prompt is over the limit of ${formatBytes(MAX_PROMPT_BYTES)}`, {
    hint: "Shorten the prompt.",
  });
}

/** Text to continue, or messages for the chat template. */
export function inputOf({ prompt, messages = [], raw, system }: AnswerOptions): string | Message[] {
  if (!prompt && messages.length === 0) {
    throw new TitanError("invalid_input", "there is no prompt", { hint: "Give either prompt or messages." });
  }
  const turns: Message[] = prompt ? [{ role: "user", content: prompt }] : messages;
  const all: Message[] = system === undefined ? turns : [{ role: "system", content: system }, ...turns];
  checkPromptSize(sum(all.map(({ content }) => Buffer.byteLength(content))));
  return raw && prompt ? prompt : all;
}

export function requestOf(options: AnswerOptions): Pick<GenerateRequest, "maxTokens" | "sampling" | "stops"> {
  const { temperature, seed, topK, topP, minP, repeatPenalty, frequencyPenalty, presencePenalty } = options;
  const sampling = { temperature, seed, topK, topP, minP, repeatPenalty, frequencyPenalty, presencePenalty };
  return { maxTokens: options.maxTokens, sampling, stops: options.stop };
}

/** What a program holds of a loaded model. */
export function publicModel(model: LoadedModel): Model {
  const underWay = new Map<AbortController, Promise<Answer>>();
  let closed: TitanError | undefined;

  async function answer(options: AnswerOptions, signal: AbortSignal): Promise<Answer> {
    const prompt = await makePrompt(model.engine, inputOf(options)).catch((error) =>
      Promise.reject(toTitanError(error)),
    );
    const request = { ...requestOf(options), prompt, signal, onText: options.onText };
    const { text, tokens, finish, promptTokens, cachedTokens } = await generate(model, request);
    return { text, tokens, finish, promptTokens, cachedTokens };
  }

  return {
    async generate(written: GenerateOptions): Promise<Answer> {
      if (closed) throw closed;
      const options = readOptions(TABLES.generate, written);
      const closing = new AbortController();
      const answering = answer(options, AbortSignal.any([closing.signal, options.signal ?? closing.signal]));
      underWay.set(closing, answering);
      return answering.finally(() => underWay.delete(closing));
    },
    async close(): Promise<void> {
      closed ??= new TitanError("cancelled", "the model is closed", { hint: "Load it again to go on." });
      for (const closing of underWay.keys()) closing.abort(closed);
      await Promise.allSettled(underWay.values());
      await model.close();
    },
  };
}
