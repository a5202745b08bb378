import { sum } from "../../core/statistics.js";
import type { LoadedModel } from "../inference/loaded-model.js";
import type { Prompt } from "../inference/prompt.js";
import { type Usage, usageSince } from "../inference/usage.js";
import type { RequestOptions, RequestResult } from "./request.js";
import { Scheduler } from "./scheduler.js";
import { TextStream } from "./text-stream.js";

export interface GenerateRequest extends Omit<RequestOptions, "prompt" | "onToken" | "onStep"> {
  prompt: Prompt;
  stops?: readonly string[] | undefined;
  onText?: ((text: string) => void) | undefined;
  /** Called after each token, with the count so far. */
  onToken?: ((token: number, count: number) => void) | undefined;
}

export interface Generation extends RequestResult {
  text: string;
  /** Without the model's end token. */
  tokens: number[];
  /** What the model did meanwhile, for other requests too. */
  total: Usage;
  prefill: Usage;
  decode: Usage;
  /** Each step of decoding, with the time since the one before it, and its tokens: several if drafted ones were right. */
  steps: { elapsedMs: number; usage: Usage; tokens: number }[];
}

/** Answers one prompt through the model's scheduler, as text, and says where the time went. */
export async function generate(model: LoadedModel, request: GenerateRequest): Promise<Generation> {
  const { prompt, onText } = request;
  const stream = new TextStream([...prompt.stops, ...(request.stops ?? [])]);
  const tokens: number[] = [];
  const atStart = model.usage();
  const readings: { atMs: number; totals: Usage; tokens: number }[] = [];
  let text = "";
  const emit = (more: string): void => {
    text += more;
    if (more) onText?.(more);
  };
  const result = await Scheduler.of(model).submit({
    ...request,
    prompt: prompt.tokens,
    marks: prompt.marks,
    onStep: (tokens, totals) => readings.push({ atMs: performance.now(), totals, tokens }),
    onToken(token) {
      tokens.push(token);
      emit(stream.push(model.engine.piece(token)));
      request.onToken?.(token, tokens.length);
      return stream.stopped && "stop";
    },
  });
  emit(stream.end());
  const [first = atStart, last = atStart] = [readings[0]?.totals, readings.at(-1)?.totals];
  const steps = readings.slice(1).map(({ atMs, totals, tokens }, at) => {
    const before = readings[at] as (typeof readings)[number];
    return { elapsedMs: atMs - before.atMs, usage: usageSince(totals, before.totals), tokens };
  });
  const usage = {
    total: usageSince(last, atStart),
    prefill: usageSince(first, atStart),
    decode: usageSince(last, first),
  };
  return { ...result, ...usage, text, tokens, steps };
}

export function promptRate({ promptTokens, cachedTokens, firstTokenMs }: Generation): number {
  return (1000 * (promptTokens - cachedTokens)) / firstTokenMs;
}

/** The first token belongs to the prompt, so an answer of one token has a rate of 0. */
export function generationRate({ steps, decodeMs }: Generation): number {
  return steps.length > 0 ? (1000 * sum(steps.map(({ tokens }) => tokens))) / decodeMs : 0;
}
