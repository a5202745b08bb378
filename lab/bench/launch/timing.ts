import type { Message } from "../../../coordinator/inference/prompt.js";
import { median, percentile, sum } from "../../../core/statistics.js";
import type { Measurement } from "../results/records.js";
import type { Case } from "./launch.js";

/** One request as its client saw it. Times are from the start of the run. */
export interface Answer {
  text: string;
  promptTokens: number | undefined;
  cachedTokens: number;
  generatedTokens: number;
  /** When each token came, or from a server each chunk. */
  arrivalsMs: number[];
}

export type Input = string | Message[];
export type Timing = Omit<Measurement, keyof typeof UNSEEN>;

/** Without `reuse`, a prompt is computed whole. */
export interface Asking {
  length: number;
  seed: number;
  reuse: boolean;
}

/** Only a lone conversation's later turns reuse what came before, so that no run gains from another. */
export function askingOf({ prompts, length }: Case, turn: number, seed: number): Asking {
  return { length, seed, reuse: prompts.length === 1 && turn > 1 };
}

/** What cannot be seen from a client. */
export const UNSEEN = {
  peak_rss_bytes: null,
  hit_rate: null,
  disk_bytes_per_token: null,
  wire_bytes_per_token: null,
  placement: "url",
  token_time: null,
  predicted: null,
  lost_workers: [],
  nodes: [],
} satisfies Partial<Measurement>;

/**
 * With several requests, the time to the first token is their median and the rates are their totals: prefill until
 * the last of them has its first token, and decode from then on.
 */
export function timingOf(answers: Answer[]): Omit<Timing, "turn" | "prompt"> {
  const firsts = answers.map(({ arrivalsMs }) => arrivalsMs[0] ?? 0);
  const prefillMs = Math.max(...firsts);
  const decodeMs = Math.max(...answers.map(({ arrivalsMs }) => arrivalsMs.at(-1) ?? 0)) - prefillMs;
  const decoded = answers.map(({ arrivalsMs, generatedTokens }) => {
    const tokensPerArrival = (generatedTokens - 1) / Math.max(1, arrivalsMs.length - 1);
    return tokensPerArrival * arrivalsMs.filter((ms) => ms > prefillMs).length;
  });
  const gaps = answers.flatMap(({ arrivalsMs }) =>
    arrivalsMs.slice(1).map((ms, at) => ms - (arrivalsMs[at] as number)),
  );
  const gap = (fraction: number): number | null => (gaps.length > 0 ? percentile(gaps, fraction) : null);
  const counted = answers.every(({ promptTokens }) => promptTokens !== undefined);
  const promptTokens = sum(answers.map((answer) => answer.promptTokens ?? 0));
  const cachedTokens = sum(answers.map((answer) => answer.cachedTokens));
  const generatedTokens = sum(answers.map((answer) => answer.generatedTokens));
  return {
    text: answers[0]?.text ?? "",
    prompt_tokens: counted ? promptTokens : null,
    cached_tokens: cachedTokens,
    generated_tokens: generatedTokens,
    ttft_ms: median(firsts),
    prompt_tps: counted ? (1000 * (promptTokens - cachedTokens)) / prefillMs : null,
    gen_tps: decodeMs > 0 ? (1000 * sum(decoded)) / decodeMs : null,
    itl_p50_ms: gap(0.5),
    itl_p95_ms: gap(0.95),
    itl_p99_ms: gap(0.99),
    itl_ms: gaps.map((ms) => Math.round(ms * 1000) / 1000),
  };
}

/** Plays a case's turns, counted from 1. The first prompt sets their number, and a request with fewer drops out. */
export async function playTurns(
  { prompts }: Case,
  ask: (inputs: Input[], turn: number) => Promise<{ answers: Answer[]; seen?: Partial<Measurement> }>,
): Promise<Measurement[]> {
  const turns: Measurement[] = [];
  for (let talks = prompts; ; ) {
    const turn = turns.length + 1;
    const inputs = talks.map(({ input }) => input);
    const { answers, seen } = await ask(inputs, turn);
    const input = inputs[0] ?? "";
    const prompt = typeof input === "string" ? input : (input.at(-1)?.content ?? "");
    turns.push({ turn, prompt, ...UNSEEN, ...seen, ...timingOf(answers) });
    if (!talks[0]?.followUps.length) return turns;
    talks = talks.flatMap(({ followUps: [next, ...followUps], ...talk }, at) => {
      if (next === undefined || typeof talk.input === "string") return [];
      if (typeof next !== "string") return { ...talk, followUps };
      const answer: Message = { role: "assistant", content: answers[at]?.text ?? "" };
      return { ...talk, followUps, input: [...talk.input, answer, { role: "user", content: next }] };
    });
  }
}
