import type { Cluster } from "../../coordinator/cluster/connect.js";
import { reachWorkers } from "../../coordinator/inference/load.js";
import type { LoadOptions } from "../../coordinator/inference/options.js";
import { DEFAULT_CONTEXT_TOKENS, withKvCache } from "../../coordinator/placement/kv-cache.js";
import { placeModel } from "../../coordinator/placement/place-model.js";
import { wholeBytes } from "../../coordinator/placement/placement.js";
import { toTitanError } from "../../core/errors.js";
import { sum } from "../../core/statistics.js";
import type { ModelLayout } from "../../models/layout.js";
import type { Goal } from "./goal.js";
import type { Objectives } from "./pareto.js";

/** What the planner expects of a candidate, before anything is loaded. */
export interface Forecast {
  /** The memory is a lower bound without the KV cache, and the KL is left at 0. */
  objectives: Objectives;
  kvBytesPerToken: number;
  defaultContextTokens: number;
  /** Equal for two settings that put the same experts on the same nodes. */
  signature: string;
  readsDisk: boolean;
  usesWorkers: boolean;
}

export type Outlook = Forecast | { refusal: string };

/** Asks the planner. Each set of workers is reached once, and stays connected until `close`. */
export class Forecaster {
  readonly #clusters = new Map<string, Promise<Cluster>>();

  async outlook(
    layout: ModelLayout,
    options: LoadOptions,
    { prompts, outputTokens, concurrency }: Goal,
  ): Promise<Outlook> {
    const key = JSON.stringify([options.nodes, options.localWorkers]);
    const cluster = this.#clusters.get(key) ?? reachWorkers({ ...options, placement: "auto" });
    this.#clusters.set(key, cluster);
    const promptTokens = Math.ceil(sum(prompts.map(({ tokens }) => tokens.length)) / prompts.length);
    try {
      const plan = await placeModel(layout, await cluster, {
        ...options,
        promptTokens,
        sequences: concurrency,
        stages: true,
        measure: true,
        remember: false,
      });
      const { decodeTokensPerSec, prefillTokensPerSec, diskBytesPerToken } = plan.prediction;
      const heldWhole = wholeBytes(layout, plan);
      const used = plan.nodes.filter(({ arenaBytes }, node) => node === 0 || arenaBytes > 0);
      const cachedBytes = Math.min(layout.expertBytes - heldWhole, sum(used.map(({ arenaBytes }) => arenaBytes)));
      return {
        objectives: {
          latency_ms: 1000 * (promptTokens / prefillTokensPerSec + outputTokens / decodeTokensPerSec),
          throughput_tps: decodeTokensPerSec,
          memory_bytes: layout.denseBytes + heldWhole + cachedBytes,
          kl_mean: 0,
        },
        kvBytesPerToken: withKvCache(layout, options).kvBytesPerToken,
        defaultContextTokens: Math.min(DEFAULT_CONTEXT_TOKENS, layout.contextLength),
        signature: JSON.stringify([used, plan.layers, plan.stages]),
        readsDisk: diskBytesPerToken > 0,
        usesWorkers: used.length > 1,
      };
    } catch (thrown) {
      options.signal?.throwIfAborted();
      const error = toTitanError(thrown);
      if (error.code === "internal") throw error;
      return { refusal: error.message };
    }
  }

  async close(): Promise<void> {
    await Promise.allSettled([...this.#clusters.values()].map(async (cluster) => (await cluster).close()));
  }
}
