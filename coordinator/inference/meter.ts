import { type ExpertLayer, layersIn } from "../../models/layout.js";
import type { BlockRange } from "../../models/outline.js";
import type { StepEntry, StepResult } from "../../native/engine.js";
import { type Counters, makeCounters } from "../../native/expert-cache.js";

import type { LoadPlan } from "./load-plan.js";
import type { NodeUsage, Usage } from "./usage.js";
import type { WorkerLink } from "./worker-link.js";

/** Adds up what the nodes have done. */
export class Meter {
  readonly #plan: LoadPlan;
  /** The coordinator's layers that llama.cpp holds. */
  readonly #wholeLayers: ExpertLayer[];
  /** By node, the rows that no dispatcher has counted. */
  readonly #rows: number[] = [];
  readonly #totals = { steps: 0, tokens: 0, stepMs: 0, drafted: 0, accepted: 0 };
  #engineMs = 0;
  #dispatch: StepResult["dispatch"] | undefined;

  constructor(plan: LoadPlan) {
    this.#plan = plan;
    const first = plan.stages?.ranges.at(-1)?.first ?? 0;
    const sharded = new Set(plan.shardedLayers.map(({ index }) => index));
    this.#wholeLayers = plan.layout.layers.filter(({ index }) => index >= first && !sharded.has(index));
  }

  addStep(entries: StepEntry[], { elapsedMs, accepted }: StepResult): void {
    this.#totals.steps++;
    this.#totals.stepMs += elapsedMs;
    for (const [at, { tokens, drafted = 0 }] of entries.entries()) {
      const right = accepted[at]?.length ?? 0;
      this.#totals.tokens += tokens.length - drafted + right;
      this.#totals.drafted += drafted;
      this.#totals.accepted += right;
    }
  }

  /** The coordinator's engine has run a step, or a micro-batch of one. */
  addOwnBatch(entries: StepEntry[], { dispatch, elapsedMs }: StepResult): void {
    this.#dispatch = dispatch;
    this.#engineMs += elapsedMs;
    this.#addRows(0, this.#wholeLayers, entries);
  }

  addStageBatch(node: number, { first, end }: BlockRange, entries: StepEntry[]): void {
    this.#addRows(node, layersIn(this.#plan.layout, { first, end }), entries);
  }

  #addRows(node: number, layers: ExpertLayer[], entries: StepEntry[]): void {
    let rows = this.#rows[node] ?? 0;
    for (const { tokens, outputs } of entries) {
      // llama.cpp runs the last block's experts only for the tokens that need logits.
      for (const { index, expertsUsed } of layers) {
        rows += expertsUsed * (index + 1 === this.#plan.layout.blockCount ? outputs : tokens.length);
      }
    }
    this.#rows[node] = rows;
  }

  /** `cache` is the coordinator's, and `links` is by node. */
  read(cache: Counters | undefined, links: (WorkerLink | undefined)[]): Usage {
    const {
      servingMs = 0,
      networkMs = 0,
      guessedRight = 0,
      guessedFor = 0,
      rowsUsed,
      failovers,
    } = this.#dispatch ?? {};
    const nodeUsage = (node: number, counters = links[node]?.counters ?? makeCounters()): NodeUsage => {
      const { wireBytes = 0, calls = 0, busyMs = 0, losses = 0 } = links[node] ?? {};
      const expertRows = (rowsUsed?.[node] ?? 0) + (this.#rows[node] ?? 0);
      return { ...counters, expertRows, wireBytes, calls, busyMs, losses, failovers: failovers?.[node] ?? 0 };
    };
    const workers = this.#plan.cluster.workers.map((_, at) => nodeUsage(at + 1));
    const own = { ...nodeUsage(0, cache), wireBytes: sum(workers.map(({ wireBytes }) => wireBytes)) };
    own.residentBytes += sum(this.#wholeLayers.map(layerBytes));
    const stagesMs = this.#plan.stages ? this.#totals.stepMs - this.#engineMs : 0;
    const waits = { servingMs: servingMs + stagesMs, networkMs: networkMs + stagesMs };
    return { ...this.#totals, ...waits, guessedRight, guessedFor, nodes: [own, ...workers] };
  }
}
