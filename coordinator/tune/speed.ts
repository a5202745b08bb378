import { KiB } from "../../core/units.js";
import { type Generation, generate } from "../inference/generate.js";
import { loadModel } from "../inference/load.js";
import type { LoadedModel } from "../inference/loaded-model.js";
import type { LoadOptions } from "../inference/options.js";
import type { Prompt } from "../inference/prompt.js";
import type { ModelLayout } from "../models/layout.js";
import { sum } from "../placement/facts.js";
import type { Objectives } from "./pareto.js";

const WARM_UP_TOKENS = 4;

export interface Speed extends Omit<Objectives, "kl_mean"> {
  ttft_ms: number;
  disk_bytes_per_token: number;
}

export interface Requests {
  prompts: Prompt[];
  outputTokens: number;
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
  { prompts, outputTokens }: Requests,
): Promise<Speed> {
  const model = await loadModel(layout, { ...options, cold: true });
  try {
    await model.settle();
    // Sampled, since greedy text can fall into a loop that flatters a cache.
    const answer = (prompt: Prompt, maxTokens: number): Promise<Generation> =>
      generate(model, { prompt, maxTokens, sampling: { seed: 1 }, ignoreEnd: true, signal: options.signal });
    const inputs = prompts.map(({ tokens }) => ({ tokens, stops: [] }));
    await answer({ tokens: inputs[0]?.tokens.slice(0, WARM_UP_TOKENS) ?? [], stops: [] }, WARM_UP_TOKENS);
    const total = { firstMs: 0, decodeMs: 0, steps: 0, diskBytes: 0 };
    for (const prompt of inputs) {
      const { firstTokenMs, decodeMs, decode } = await answer(prompt, outputTokens);
      total.firstMs += firstTokenMs;
      total.decodeMs += decodeMs;
      total.steps += decode.steps;
      total.diskBytes += sum(decode.nodes.map(({ diskBytes }) => diskBytes));
    }
    return {
      latency_ms: (total.firstMs + total.decodeMs) / prompts.length,
      throughput_tps: (1000 * total.steps) / total.decodeMs,
      memory_bytes: await memoryBytes(model),
      ttft_ms: total.firstMs / prompts.length,
      disk_bytes_per_token: total.diskBytes / total.steps,
    };
  } finally {
    await model.close();
  }
}

export function meanSpeed(runs: readonly Speed[]): Speed {
  const mean = (name: keyof Speed): number => sum(runs.map((run) => run[name])) / runs.length;
  return {
    latency_ms: mean("latency_ms"),
    throughput_tps: mean("throughput_tps"),
    memory_bytes: Math.max(...runs.map((run) => run.memory_bytes)),
    ttft_ms: mean("ttft_ms"),
    disk_bytes_per_token: mean("disk_bytes_per_token"),
  };
}
