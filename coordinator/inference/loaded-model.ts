import { toTitanError } from "../../core/errors.js";
import { KiB } from "../../core/units.js";
import { addon } from "../../native/addon.js";
import type { Engine, StepEntry, StepResult } from "../../native/engine.js";
import { makeCounters } from "../../native/expert-cache.js";
import { filled, HotSetFile } from "../../native/hot-set.js";
import { shrinkUnderPressure } from "../../native/memory-pressure.js";
import { COORDINATOR_NAME } from "../cluster/config.js";
import type { ExpertLink } from "./expert-link.js";
import type { LoadPlan } from "./load.js";
import { modelOptions, normalizing } from "./model-file.js";
import { cacheSettings } from "./options.js";
import { heldByWorkers, routingOptions } from "./routing.js";
import type { NodeUsage, Usage } from "./usage.js";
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

/** A model that is ready to compute, on the coordinator and its workers. Nodes are numbered as in the placement. */
export class LoadedModel {
  readonly plan: LoadPlan;
  /** For the vocabulary, samplers and rollback. Steps go through `step`, which accounts for them. */
  readonly engine: Engine;
  /** By node. The coordinator and the workers that were left out have none. */
  links: (ExpertLink | undefined)[] = [];
  /** How many steps may be under way at once, each on sequences of its own. */
  lanes = 1;
  readonly #hotSet: HotSetFile;
  readonly #wholeLayers: LoadPlan["layout"]["layers"];
  #stopWatching: (() => void) | undefined;
  #closed: Promise<void> | undefined;
  #loaded = false;
  #last: StepResult["dispatch"] | undefined;
  #totals = { steps: 0, tokens: 0, stepMs: 0, wholeRows: 0 };

  private constructor(plan: LoadPlan) {
    this.plan = plan;
    const { name, files, layers } = plan.layout;
    this.#hotSet = new HotSetFile([name, files.map(({ bytes }) => bytes)]);
    this.#wholeLayers = layers.filter((layer) => !plan.shardedLayers.some(({ index }) => index === layer.index));
    this.engine = addon().createEngine({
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
    const { layout, options, placement, shardedLayers, context, cluster } = this.plan;
    const usesWorkers = placement?.nodes.some(({ arenaBytes }, node) => node > 0 && arenaBytes > 0) ?? false;
    await this.engine.load({
      ...modelOptions(layout, options, shardedLayers),
      context,
      spin: !usesWorkers,
      cache: { ...cacheSettings(options), budgetBytes: placement?.nodes[0]?.arenaBytes ?? 0 },
      routing: await routingOptions(layout, options),
      wire: options.wire ?? "fast",
      nodeCount: 1 + cluster.workers.length,
      hedge: options.hedge ?? true,
    });
    if (!placement || !this.sharded) return;
    await this.engine.useOwners(placement.layers.filter((layer) => layer.kind === "sharded"));
    this.engine.fill(options.cold ? [] : await this.#hotSet.read());
    if (this.#closed) return;
    this.#loaded = true;
    const auto = options.capacity === undefined && (options.memory?.kind ?? "auto") === "auto";
    if (auto) this.#stopWatching = shrinkUnderPressure(this.engine);
    this.links = linkWorkers({ layout, placement, engine: this.engine }, cluster.workers, options);
    await Promise.all(this.links.map((link) => link?.firstAttempt));
  }

  /** Runs one batch. Only one may be under way. If it fails or is interrupted, its sequences are as they were. */
  async step(
    entries: StepEntry[],
    options: { logits?: boolean; signal?: AbortSignal | undefined } = {},
  ): Promise<StepResult> {
    const { logits = false, signal } = options;
    if (this.plan.options.routeBias && this.links.some(Boolean)) {
      await this.engine.useRemoteResidency(heldByWorkers(this.plan, this.links));
    }
    signal?.throwIfAborted();
    const cancel = (): void => this.engine.cancel();
    signal?.addEventListener("abort", cancel);
    try {
      const result = await this.engine.step(entries, logits);
      this.#account(entries, result);
      return result;
    } catch (error) {
      throw signal?.aborted ? signal.reason : toTitanError(error);
    } finally {
      signal?.removeEventListener("abort", cancel);
    }
  }

  #account(entries: StepEntry[], { dispatch, elapsedMs }: StepResult): void {
    const totals = this.#totals;
    this.#last = dispatch;
    totals.steps++;
    totals.stepMs += elapsedMs;
    for (const { tokens, outputs } of entries) {
      totals.tokens += tokens.length;
      // llama.cpp runs the last block's experts only for the tokens that need logits.
      for (const { index, expertsUsed } of this.#wholeLayers) {
        totals.wholeRows += expertsUsed * (index + 1 === this.plan.layout.blockCount ? outputs : tokens.length);
      }
    }
  }

  /** Totals since the load. `usageSince` gives what happened between two readings. */
  usage(): Usage {
    const { wholeRows, ...totals } = this.#totals;
    const { servingMs = 0, networkMs = 0, guessedRight = 0, guessedFor = 0, rowsUsed, failovers } = this.#last ?? {};
    const nodeUsage = (node: number): NodeUsage => {
      const { counters = makeCounters(), wireBytes = 0, calls = 0, busyMs = 0, losses = 0 } = this.links[node] ?? {};
      const rows = rowsUsed?.[node] ?? 0;
      return { ...counters, expertRows: rows, wireBytes, calls, busyMs, losses, failovers: failovers?.[node] ?? 0 };
    };
    const workers = this.plan.cluster.workers.map((_, at) => nodeUsage(at + 1));
    const own = {
      ...nodeUsage(0),
      ...(this.#loaded ? this.engine.cacheStatus().counters : {}),
      expertRows: wholeRows + (rowsUsed?.[0] ?? 0),
      wireBytes: workers.reduce((sum, worker) => sum + worker.wireBytes, 0),
    };
    for (const layer of this.#wholeLayers) own.residentBytes += layer.expertCount * layer.bytesPerExpert;
    return { ...totals, servingMs, networkMs, guessedRight, guessedFor, nodes: [own, ...workers] };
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
    const own = this.#loaded ? filled(this.engine).then(() => this.engine.cacheStatus().peakBytes) : 0;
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
    await Promise.all([this.#loaded && this.#hotSet.save(this.engine), ...this.links.map((link) => link?.close())]);
    this.#loaded = false;
    await Promise.all([this.engine.dispose(), this.plan.cluster.close()]);
  }
}
