import { feed } from "../../coordinator/inference/feed.js";
import type { LoadedModel } from "../../coordinator/inference/loaded-model.js";
import { klDivergence } from "../common/kl-divergence.js";

/** A prompt, and for each step of its answer the logits and the token that greedy sampling took. */
export interface Trace {
  id: string;
  prompt: number[];
  steps: { token: number; logits: Float32Array }[];
}

export interface Divergence {
  promptId: string;
  /** From 1. */
  position: number;
  expected: string;
  got: string;
  /** By how much the reference preferred its token to the other, in logits. */
  margin: number;
}

export interface Comparison {
  tokens: number;
  largestDifference: number;
  meanKl: number;
  /** The first greedy token that differs. */
  divergence: Divergence | undefined;
}

export interface Tracing {
  length: number;
  /** Tokens to feed in place of the model's own, so that every step sees what the reference saw. */
  forced?: Trace | undefined;
  beforeStep?: ((step: number) => void) | undefined;
  signal: AbortSignal;
}

export async function traceAnswer(
  model: LoadedModel,
  { id, prompt }: Omit<Trace, "steps">,
  tracing: Tracing,
): Promise<Trace> {
  const { length, forced, beforeStep, signal } = tracing;
  await model.engine.setSampler(0, { temperature: 0 }, prompt);
  const steps: Trace["steps"] = [];
  const fed = [...prompt];
  beforeStep?.(0);
  for await (const { entry, logits, sampled } of feed(model, fed, { logits: true, sample: true, signal })) {
    if (!entry.sample) continue;
    const token = sampled[0] as number;
    if (steps.push({ token, logits }) === length) break;
    fed.push(forced?.steps[steps.length - 1]?.token ?? token);
    beforeStep?.(steps.length);
  }
  return { id, prompt, steps };
}

/** A value that is not a number counts as endlessly far. */
function largestDifference(first: Float32Array, second: Float32Array): number {
  const largest = first.reduce(
    (most, value, at) => (value === second[at] ? most : Math.max(most, Math.abs(value - (second[at] as number)))),
    0,
  );
  return Number.isNaN(largest) ? Infinity : largest;
}

/** Feeds the reference's tokens to the model. Until a greedy token differs, that is the model's own answer too. */
export async function compareWith(
  model: LoadedModel,
  references: readonly Trace[],
  tracing: Omit<Tracing, "forced" | "length">,
): Promise<Comparison> {
  const result: Comparison = { tokens: 0, largestDifference: 0, meanKl: 0, divergence: undefined };
  const spell = (token: number): string => model.engine.piece(token).toString();
  let totalKl = 0;
  for (const forced of references) {
    const { steps } = await traceAnswer(model, forced, { ...tracing, forced, length: forced.steps.length });
    for (const [at, expected] of forced.steps.entries()) {
      const { token, logits } = steps[at] as Trace["steps"][number];
      const difference = largestDifference(expected.logits, logits);
      result.tokens++;
      result.largestDifference = Math.max(result.largestDifference, difference);
      if (difference > 0) totalKl += difference < Infinity ? klDivergence(expected.logits, logits) : Infinity;
      if (token === expected.token) continue;
      const margin = (expected.logits[expected.token] as number) - (expected.logits[token] as number);
      result.divergence ??= {
        promptId: forced.id,
        position: at + 1,
        expected: spell(expected.token),
        got: spell(token),
        margin,
      };
    }
  }
  return { ...result, meanKl: totalKl / result.tokens };
}
