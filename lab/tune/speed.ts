import { loadModel } from "../../coordinator/inference/load.js";
import type { LoadedModel } from "../../coordinator/inference/loaded-model.js";
import type { LoadOptions } from "../../coordinator/inference/options.js";
import type { Prompt } from "../../coordinator/inference/prompt.js";
import { Scheduler } from "../../coordinator/scheduling/scheduler.js";
import { mapConcurrently } from "../../core/concurrently.js";
import { mean, sum } from "../../core/statistics.js";
import { KiB } from "../../core/units.js";
import type { ModelLayout } from "../../models/layout.js";
import type { Objectives } from "./pareto.js";

const WARM_UP_TOKENS = 4;

export interface Speed extends Omit<Objectives, "kl_mean"> {
  ttft_ms: number;
}

export interface Requests {
  prompts: Prompt[];
  outputTokens: number;
  /** How many are under way at once. */
  concurrency: number;
}

interface Span {
  startMs: number;
  endMs: number;
}

/** The time in which at least one of them was under way. */
export function coveredMs(spans: readonly Span[]): number {
  let [total, reachedMs] = [0, -Infinity];
  for (const { startMs, endMs } of spans.toSorted((a, b) => a.startMs - b.startMs)) {
    total += Math.max(0, endMs - Math.max(startMs, reachedMs));
    reachedMs = Math.max(reachedMs, endMs);
  }
  return total;
}

/** This process at its peak, and each worker's cache. A GPU's own memory shows only in the prediction. */
async function memoryBytes(model: LoadedModel): Promise<number> {
  const { device, admission } = model.plan;
  const own = Math.max(process.resourceUsage().maxRSS * KiB, device.hasOwnMemory ? admission.peakBytes : 0);
  return own + sum((await model.settle()).slice(1));
}

/** Needs a process of its own. Caches start empty, so that no candidate gains from the one before it. */
export async function measureSpeed(
  layout: ModelLayout,
  options: LoadOptions,
  { prompts, outputTokens, concurrency }: Requests,
): Promise<Speed> {
  const model = await loadModel(layout, { ...options, sequences: concurrency, cold: true });
  try {
    await model.settle();
    const scheduler = Scheduler.of(model);
    // Sampled, since greedy text can fall into a loop that flatters a cache.
    const request = { sampling: { seed: 1 }, ignoreEnd: true, reuse: false, signal: options.signal };
    const warmUp = prompts[0]?.tokens.slice(0, WARM_UP_TOKENS) ?? [];
    await scheduler.submit({ ...request, prompt: warmUp, maxTokens: WARM_UP_TOKENS });
    const spans: Span[] = [];
    const results = await mapConcurrently(prompts, concurrency, async ({ tokens }) => {
      const result = await scheduler.submit({ ...request, prompt: tokens, maxTokens: outputTokens });
      const endMs = performance.now();
      spans.push({ startMs: endMs - result.decodeMs, endMs });
      return result;
    });
    return {
      latency_ms: mean(results.map(({ firstTokenMs, decodeMs }) => firstTokenMs + decodeMs)),
      throughput_tps: (1000 * sum(results.map(({ answerTokens }) => answerTokens - 1))) / coveredMs(spans),
      memory_bytes: await memoryBytes(model),
      ttft_ms: mean(results.map(({ firstTokenMs }) => firstTokenMs)),
    };
  } finally {
    await model.close();
  }
}

export function meanSpeed(runs: readonly Speed[]): Speed {
  const meanOf = (name: keyof Speed): number => mean(runs.map((run) => run[name]));
  return {
    latency_ms: meanOf("latency_ms"),
    throughput_tps: meanOf("throughput_tps"),
    memory_bytes: Math.max(...runs.map((run) => run.memory_bytes)),
    ttft_ms: meanOf("ttft_ms"),
  };
}
