import { sum } from "../../core/statistics.js";
import type { Sampling } from "../../native/engine.js";
import type { LoadedModel } from "./loaded-model.js";
import { checkFits, type Prompt } from "./prompt.js";
import { TextStream } from "./text-stream.js";
import { type Usage, usageSince } from "./usage.js";

export interface GenerateRequest {
  prompt: Prompt;
  /** Without it, the answer ends when the model ends it or the context is full. */
  maxTokens?: number | undefined;
  sampling?: Sampling | undefined;
  stops?: readonly string[] | undefined;
  /** Goes on past the model's end token, so that a benchmark gets the length that it asked for. */
  ignoreEnd?: boolean | undefined;
  /** The tokens that the context holds from an earlier call. It is kept up to date, even if this call fails. */
  cached?: number[] | undefined;
  signal?: AbortSignal | undefined;
  onText?: ((text: string) => void) | undefined;
  /** Called after each token, with the count so far. */
  onToken?: ((token: number, count: number) => void) | undefined;
}

export interface Generation {
  text: string;
  /** Without the model's end token. */
  tokens: number[];
  finish: "end" | "stop" | "length" | "context";
  promptTokens: number;
  /** Those of the prompt that the context held already. */
  cachedTokens: number;
  /** From the start until the first token, and from then until the last. */
  firstTokenMs: number;
  decodeMs: number;
  total: Usage;
  prefill: Usage;
  decode: Usage;
  /** Each step of decoding, with the time since the one before it, and its tokens: several if guesses were right. */
  steps: { elapsedMs: number; usage: Usage; tokens: number }[];
}

const SEQUENCE = 0;

/** Keeps what the context has in common with the prompt, short of its last token, whose logits are needed. */
async function keepCommonPrefix(model: LoadedModel, cached: number[], prompt: number[]): Promise<void> {
  let common = 0;
  while (common < prompt.length - 1 && cached[common] === prompt[common]) common++;
  cached.length = await model.engine.rollback(SEQUENCE, common);
}

/** Feeds tokens in chunks, and samples the next. */
async function advance(model: LoadedModel, cached: number[], fed: number[], signal?: AbortSignal): Promise<number> {
  const { chunkTokens } = model.plan.context;
  for (let start = 0; ; start += chunkTokens) {
    const tokens = fed.slice(start, start + chunkTokens);
    const sample = start + chunkTokens >= fed.length;
    const entry = { sequence: SEQUENCE, position: cached.length, tokens, outputs: sample ? 1 : 0, sample };
    const { sampled } = await model.step([entry], { signal });
    cached.push(...tokens);
    if (sample) return sampled[0] as number;
  }
}

/** One step of decoding. It feeds the last token of `text`, and gives at most `most` further ones. */
async function decode(
  model: LoadedModel,
  cached: number[],
  text: number[],
  most: number,
  signal?: AbortSignal,
): Promise<number[]> {
  const answer = { sequence: SEQUENCE, tokens: text };
  const room = model.plan.context.contextTokens - text.length;
  const proposal = await model.speculator?.propose({
    asking: [{ answer, limit: most - 1 }],
    all: [answer],
    room,
    signal,
  });
  const draft = proposal?.drafts[0] ?? [];
  const tokens = [...text.slice(-1), ...draft];
  const entry = {
    sequence: SEQUENCE,
    position: cached.length,
    tokens,
    outputs: tokens.length,
    sample: true,
    drafted: draft.length,
  };
  const result = await model.step([entry], { signal, pieceTokens: proposal?.pieceTokens });
  proposal?.settle(result);
  const right = result.accepted[0]?.length ?? 0;
  cached.push(...tokens.slice(0, 1 + right));
  return [...draft.slice(0, right), result.sampled[0] as number];
}

/** Answers one prompt, in the model's first sequence. */
export async function generate(model: LoadedModel, request: GenerateRequest): Promise<Generation> {
  const { prompt, maxTokens = Infinity, cached = [], signal, onText, onToken } = request;
  const { engine, plan } = model;
  checkFits(prompt.tokens.length, plan.context.contextTokens, plan.layout.contextLength);
  const startMs = performance.now();
  const atStart = model.usage();
  await keepCommonPrefix(model, cached, prompt.tokens);
  const cachedTokens = cached.length;
  await engine.setSampler(SEQUENCE, request.sampling ?? {}, prompt.tokens);
  const firstToken = await advance(model, cached, prompt.tokens.slice(cachedTokens), signal);
  const first = { atMs: performance.now(), usage: model.usage() };

  const stream = new TextStream([...prompt.stops, ...(request.stops ?? [])]);
  const tokens: number[] = [];
  const all = [...prompt.tokens];
  const steps: Generation["steps"] = [];
  let text = "";
  const emit = (piece: string): void => {
    text += piece;
    if (piece) onText?.(piece);
  };
  const take = (token: number): Generation["finish"] | undefined => {
    if (!request.ignoreEnd && engine.endsGeneration(token)) return "end";
    tokens.push(token);
    all.push(token);
    emit(stream.push(engine.piece(token)));
    onToken?.(token, tokens.length);
    if (stream.stopped) return "stop";
    if (tokens.length >= maxTokens) return "length";
    return all.length > plan.context.contextTokens ? "context" : undefined;
  };
  let last = first;
  let finish = take(firstToken);
  while (!finish) {
    const drawn = await decode(model, cached, all, maxTokens - tokens.length, signal);
    const now = { atMs: performance.now(), usage: model.usage() };
    let taken = 0;
    for (; !finish && taken < drawn.length; taken++) {
      if (taken > 0) signal?.throwIfAborted();
      finish = take(drawn[taken] as number);
    }
    steps.push({ elapsedMs: now.atMs - last.atMs, usage: usageSince(now.usage, last.usage), tokens: taken });
    last = now;
  }
  emit(stream.end());
  return {
    text,
    tokens,
    finish,
    promptTokens: prompt.tokens.length,
    cachedTokens,
    firstTokenMs: first.atMs - startMs,
    decodeMs: last.atMs - first.atMs,
    total: usageSince(last.usage, atStart),
    prefill: usageSince(first.usage, atStart),
    decode: usageSince(last.usage, first.usage),
    steps,
  };
}

export function promptRate({ promptTokens, cachedTokens, firstTokenMs }: Generation): number {
  return (1000 * (promptTokens - cachedTokens)) / firstTokenMs;
}

/** The first token belongs to the prompt, so an answer of one token has a rate of 0. */
export function generationRate({ steps, decodeMs }: Generation): number {
  return steps.length > 0 ? (1000 * sum(steps.map(({ tokens }) => tokens))) / decodeMs : 0;
}
