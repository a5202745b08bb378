import { toTitanError } from "../../core/errors.js";
import { KiB } from "../../core/units.js";
import type { Engine, StepEntry, StepResult } from "../../native/engine.js";
import { filled, HotSetFile } from "../../native/hot-set.js";
import { shrinkUnderPressure } from "../../native/memory-pressure.js";
import { COORDINATOR_NAME } from "../cluster/config.js";
import type { LoadPlan, StagePlan } from "./load-plan.js";
import { Meter } from "./meter.js";
import { engineOptions, normalizing } from "./model-file.js";
import { isAutoBudget } from "./options.js";
import { heldByWorkers } from "./routing.js";
import { DraftModel } from "./speculation/draft-model.js";
import { NGRAM_DRAFTER } from "./speculation/drafter.js";
import { Speculator } from "./speculation/speculator.js";
import { Pipeline, stageRange } from "./stages/pipeline.js";
import type { Usage } from "./usage.js";
import type { WorkerLink } from "./worker-link.js";
import { linkWorkers } from "./worker-shares.js";

/** A worker that is gone must not hold up the report. */
const STATISTICS_TIMEOUT_MS = 1000;

export interface NodeInfo {
  name: string;
  backend: string;
  /** `unused` is a worker that the planner left out. */
  state: "ready" | "joining" | "lost" | "unused";
  /** Its slot cache, and for the coordinator the layers kept whole too. */
  budgetBytes: number;
  /** 0 for a worker that cannot be asked. */
  peakRssBytes: number;
}

export interface StepOptions {
  logits?: boolean;
  signal?: AbortSignal | undefined;
  /** For a step that is one token and its guesses: stages verify it in pieces of this size, and work at once. */
  pieceTokens?: number | undefined;
}

/** A model that is ready to compute, on the coordinator and its workers. Nodes are numbered as in the placement. */
export class LoadedModel {
  readonly plan: LoadPlan;
  /** For the vocabulary, samplers and rollback. Steps go through `step`, which accounts for them. */
  readonly engine: Engine;
  /** By node. The coordinator and the workers that were left out have none. */
  links: (WorkerLink | undefined)[] = [];
  /** How many steps may be under way at once, each on sequences of its own. */
  lanes = 1;
  /** Absent where decoding is plain. */
  speculator: Speculator | undefined;
  readonly #hotSet: HotSetFile;
  readonly #meter: Meter;
  #pipeline: Pipeline | undefined;
  #stopWatching: (() => void) | undefined;
  #closed: Promise<void> | undefined;
  #hasCache = false;

  private constructor(plan: LoadPlan) {
    this.plan = plan;
    this.#hotSet = new HotSetFile([plan.layout.name, plan.layout.files.map(({ bytes }) => bytes)]);
    this.#meter = new Meter(plan);
    this.engine = plan.environment.createEngine({
      send: (node, frame) => this.links[node]?.send(frame),
      cancel: (node, callId) => this.links[node]?.cancel(callId),
    });
    normalizing(plan.layout, this.engine);
  }

  static async start(plan: LoadPlan): Promise<LoadedModel> {
    const model = new LoadedModel(plan);
    const { signal } = plan.options;
    const interrupt = (): void => void model.close();
    signal?.addEventListener("abort", interrupt);
    try {
      signal?.throwIfAborted();
      await model.#load();
      signal?.throwIfAborted();
      return model;
    } catch (error) {
      await model.close();
      throw signal?.aborted ? signal.reason : error;
    } finally {
      signal?.removeEventListener("abort", interrupt);
    }
  }

  /** Whether any layer goes through the slot cache. Without one, the engine's cache methods throw. */
  get sharded(): boolean {
    return this.plan.shardedLayers.length > 0;
  }

  async #load(): Promise<void> {
    const { placement, shardedLayers, stages } = this.plan;
    const own = stages?.ranges.at(-1);
    const stage = stages && own && stageRange(own, stages.outline);
    // Stages need nothing of this engine, so they load while it does.
    if (stages) this.links = this.#startPipeline(stages);
    await this.engine.load({ ...engineOptions(this.plan, shardedLayers, placement?.nodes[0]?.arenaBytes ?? 0), stage });
    if (this.sharded) await this.#startCache();
    if (!this.#closed) await this.#startSpeculator();
    if (this.#closed) return;
    if (!stages) this.links = linkWorkers(this.plan, this.engine);
    await Promise.all(this.links.map((link) => link?.firstAttempt));
  }

  async #startCache(): Promise<void> {
    const { placement, options } = this.plan;
    await this.engine.useOwners(placement?.layers.filter((layer) => layer.kind === "sharded") ?? []);
    this.engine.fill(options.cold ? [] : await this.#hotSet.read());
    if (this.#closed) return;
    this.#hasCache = true;
    if (isAutoBudget(options)) this.#stopWatching = shrinkUnderPressure(this.engine);
  }

  async #startSpeculator(): Promise<void> {
    const { speculation, engineContext, stages } = this.plan;
    if (!speculation) return;
    const draftModel = speculation.draft && new DraftModel(speculation.draft, this.engine.vocabularySize());
    const overlapping = stages && speculation.allowsPieces ? stages.ranges.length : 1;
    this.speculator = new Speculator(
      draftModel ?? NGRAM_DRAFTER,
      engineContext.maxOutputs - engineContext.sequences,
      overlapping,
    );
    await draftModel?.load();
  }

  /** From here on, the engine's own `rollback` and `copy` reach every stage. */
  #startPipeline(stages: StagePlan): LoadedModel["links"] {
    const pipeline = new Pipeline(this.plan, stages, this.engine, this.#meter);
    this.engine.rollback = (sequence, length) => pipeline.transcript.change({ sequence, source: sequence, length });
    this.engine.copy = (source, sequence, length) => pipeline.transcript.change({ sequence, source, length });
    this.#pipeline = pipeline;
    this.lanes = stages.ranges.filter(({ first, end }) => end > first).length;
    return pipeline.links;
  }

  /** Runs one batch. If it fails or is interrupted, its sequences are as they were. */
  async step(entries: StepEntry[], options: StepOptions = {}): Promise<StepResult> {
    const { logits = false, signal } = options;
    try {
      signal?.throwIfAborted();
      const result = await (this.#pipeline?.step(entries, options) ?? this.#stepHere(entries, logits, signal));
      this.#meter.addStep(entries, result);
      return result;
    } catch (error) {
      throw signal?.aborted ? signal.reason : toTitanError(error);
    }
  }

  async #stepHere(entries: StepEntry[], logits: boolean, signal?: AbortSignal): Promise<StepResult> {
    if (this.plan.options.routeBias && this.links.some(Boolean)) {
      await this.engine.useRemoteResidency(heldByWorkers(this.plan, this.links));
      signal?.throwIfAborted();
    }
    const cancel = (): void => this.engine.cancel();
    signal?.addEventListener("abort", cancel);
    try {
      const result = await this.engine.step(entries, logits);
      this.#meter.addOwnBatch(entries, result);
      return result;
    } finally {
      signal?.removeEventListener("abort", cancel);
    }
  }

  /** Totals since the load. `usageSince` gives what happened between two readings. */
  usage(): Usage {
    return this.#meter.read(this.#hasCache ? this.engine.cacheStatus().counters : undefined, this.links);
  }

  /** Asks each worker in use for its peak memory. */
  async describeNodes(): Promise<NodeInfo[]> {
    const { cluster, device, admission, placement } = this.plan;
    const workers = cluster.workers.map(async (worker, at): Promise<NodeInfo> => {
      const state = this.links[at + 1]?.state;
      const asked = state?.kind === "lost" ? undefined : worker.statistics({ timeoutMs: STATISTICS_TIMEOUT_MS });
      return {
        name: worker.name,
        backend: state?.kind === "ready" ? state.backend : worker.hello.backend,
        state: state?.kind ?? "unused",
        budgetBytes: placement?.nodes[at + 1]?.arenaBytes ?? 0,
        peakRssBytes: (await asked?.catch(() => undefined))?.peakRssBytes ?? 0,
      };
    });
    const own: NodeInfo = {
      name: COORDINATOR_NAME,
      backend: device.backend,
      state: "ready",
      budgetBytes: admission.expertBytes,
      peakRssBytes: process.resourceUsage().maxRSS * KiB,
    };
    return [own, ...(await Promise.all(workers))];
  }

  /** Waits until no node is filling its cache in the background. Returns the most that each cache has held. */
  settle(): Promise<number[]> {
    const own = this.#hasCache ? filled(this.engine).then(() => this.engine.cacheStatus().peakBytes) : 0;
    return Promise.all([own, ...this.plan.cluster.workers.map((_, at) => this.links[at + 1]?.settle() ?? 0)]);
  }

  /** Saves the hot sets, frees the memory, and stops the local workers. */
  close(): Promise<void> {
    this.#closed ??= this.#close();
    return this.#closed;
  }

  async #close(): Promise<void> {
    this.#stopWatching?.();
    this.engine.cancel();
    await Promise.all([this.#hasCache && this.#hotSet.save(this.engine), ...this.links.map((link) => link?.close())]);
    this.#hasCache = false;
    await Promise.all([
      this.engine.dispose(),
      this.speculator?.close(),
      this.#pipeline?.close(),
      this.plan.cluster.close(),
    ]);
  }
}
