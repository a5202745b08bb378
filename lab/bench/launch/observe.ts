import { hostname } from "node:os";
import type { WorkerHandle } from "../../../coordinator/cluster/connect.js";
import type { LoadedModel } from "../../../coordinator/inference/loaded-model.js";
import { describeNodes } from "../../../coordinator/inference/nodes.js";
import { hitRate, type NodeUsage, timeSplit, type Usage } from "../../../coordinator/inference/usage.js";
import { snakeCased } from "../../../coordinator/scheduling/run-record.js";
import { sum } from "../../../core/statistics.js";
import { KiB } from "../../../core/units.js";
import { COUNTER_NAMES, makeCounters } from "../../../native/expert-cache.js";
import { systemMemory } from "../../../native/memory.js";
import type { Hello } from "../../../proto/services.js";
import type { Hardware, Measurement, NodeRecord } from "../results/records.js";

export function hardwareOf({ hostname, os, arch, device, threads, totalMemoryBytes }: Hello): Hardware {
  return { hostname, os, arch, device, threads, memory_bytes: totalMemoryBytes };
}

/** What a worker with a stage holds beside its experts. */
function stageBytes({ plan: { layout, admission }, topology: { placement } }: LoadedModel, node: number): number {
  const stage = placement?.stages?.find((each) => each.node === node);
  if (!stage) return 0;
  const denseBytes = sum(layout.blockDenseBytes.slice(stage.first, stage.end));
  return denseBytes + (admission.kvBytes * (stage.end - stage.first)) / layout.blockCount + admission.activationBytes;
}

/** Reads what the nodes of a loaded model did in a run. */
export class Observer {
  readonly #model: LoadedModel;
  readonly #leader: string;
  /** By worker: the peak of its process before this launch. */
  readonly #earlierPeaks: number[];
  /** By node: the time from its calls to their replies, in this run. */
  #replyMs: number[] = [];

  constructor(model: LoadedModel, leader: string, earlierPeaks: number[]) {
    this.#model = model;
    this.#leader = leader;
    this.#earlierPeaks = earlierPeaks;
    for (const [node, link] of model.links.entries()) {
      const sentMs = new Map<number, number>();
      if (!link) continue;
      link.watcher = {
        sent: ({ callId }) => void sentMs.set(callId, performance.now()),
        replied: ({ callId }) => {
          const nowMs = performance.now();
          this.#replyMs[node] = (this.#replyMs[node] ?? 0) + nowMs - (sentMs.get(callId) ?? nowMs);
          sentMs.delete(callId);
        },
      };
    }
  }

  /** Call it before the model is loaded. */
  static peaksOf(workers: WorkerHandle[]): Promise<number[]> {
    return Promise.all(workers.map(async (worker) => (await worker.statistics()).peakRssBytes));
  }

  startRun(): void {
    this.#replyMs = [];
  }

  /** A worker outlives launches, so its peak counts only if this launch raised it. Else its present size stands in. */
  async #workerMemory(worker: WorkerHandle, at: number): Promise<number> {
    const { peakRssBytes = 0, rssBytes = 0 } = (await worker.statistics().catch(() => undefined)) ?? {};
    return peakRssBytes > (this.#earlierPeaks[at] ?? 0) ? peakRssBytes : rssBytes;
  }

  async #nodes(total: Usage, decode: Usage): Promise<NodeRecord[]> {
    const {
      plan,
      cluster,
      topology: { placement },
    } = this.#model;
    const { device, context, admission } = plan;
    const peaks = await this.#model.settle();
    const infos = describeNodes(this.#model);
    const memory = await Promise.all(cluster.workers.map((worker, at) => this.#workerMemory(worker, at)));
    const wholeBytes = admission.expertBytes - (this.#model.sharded ? (placement?.nodes[0]?.arenaBytes ?? 0) : 0);
    const own = {
      name: this.#leader,
      hardware: {
        hostname: hostname(),
        os: process.platform,
        arch: process.arch,
        device: device.description,
        threads: context.threads,
        memory_bytes: systemMemory().totalBytes,
      },
      fixed_bytes: admission.denseBytes + admission.kvBytes + admission.activationBytes,
      peak_expert_bytes: wholeBytes + (peaks[0] ?? 0),
      peak_rss_bytes: process.resourceUsage().maxRSS * KiB,
    };
    const workers = cluster.workers.map(({ name, hello }, at) => ({
      name,
      hardware: hardwareOf(hello),
      fixed_bytes: stageBytes(this.#model, at + 1),
      peak_expert_bytes: peaks[at + 1] ?? 0,
      peak_rss_bytes: memory[at] ?? 0,
    }));
    const figures = (usage: Usage, node: number) => {
      const counters = usage.nodes[node] as NodeUsage;
      return snakeCased({ hitRate: hitRate(counters), ...counters });
    };
    return [own, ...workers].map((facts, node) => ({
      ...facts,
      backend: infos[node]?.backend ?? "",
      budget_bytes: infos[node]?.budgetBytes ?? 0,
      ...figures(total, node),
      reply_ms: this.#replyMs[node] ?? 0,
      decode: figures(decode, node),
    }));
  }

  /** `decode` is the part of `total` that came after the first tokens. */
  async describe(total: Usage, decode: Usage): Promise<Partial<Measurement>> {
    const {
      cluster,
      topology: { placement },
    } = this.#model;
    // A worker that has come back has lost its cache, so every later run of the launch is marked too.
    const { nodes: sinceLoad } = this.#model.usage();
    const lost_workers = cluster.workers.filter((_, at) => sinceLoad[at + 1]?.losses).map(({ name }) => name);
    const nodes = await this.#nodes(total, decode);
    const all = makeCounters();
    for (const node of decode.nodes) for (const name of COUNTER_NAMES) all[name] += node[name];
    const perToken = (amount: number): number | null => (decode.tokens > 0 ? amount / decode.tokens : null);
    // A step that verified guesses counts as the plain steps that it stood for.
    const steps = (decode.steps * decode.tokens) / (decode.tokens - decode.accepted);
    const split = Object.entries(snakeCased(timeSplit(decode))).map(([name, ms]) => [name, ms / steps]);
    const speed = (rate: number): number | null => (placement?.measured ? rate : null);
    return {
      peak_rss_bytes: Math.max(...nodes.map(({ peak_rss_bytes }) => peak_rss_bytes)),
      hit_rate: decode.tokens > 0 ? hitRate(all) : null,
      disk_bytes_per_token: perToken(all.diskBytes),
      wire_bytes_per_token: perToken(decode.nodes[0]?.wireBytes ?? 0),
      placement: placement?.kind ?? "stock",
      token_time: decode.steps > 0 ? Object.fromEntries(split) : null,
      predicted: placement
        ? {
            prompt_tps: speed(placement.prediction.prefillTokensPerSec),
            gen_tps: speed(placement.prediction.decodeTokensPerSec),
            hit_rate: placement.prediction.hitRate,
            disk_bytes_per_token: placement.prediction.diskBytesPerToken,
          }
        : null,
      lost_workers,
      nodes,
    };
  }
}
