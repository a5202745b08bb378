import { TitanError } from "../../../core/errors.js";
import type { ModelOutline } from "../../../models/outline.js";
import type { Engine, StepEntry, StepResult } from "../../../native/engine.js";
import type { StageRange } from "../../../native/stage.js";
import { minBatchTokens } from "../../placement/stage-cost.js";
import type { LoadPlan, StagePlan } from "../load-plan.js";
import type { StepOptions } from "../loaded-model.js";
import type { Meter } from "../meter.js";
import type { WorkerLink } from "../worker-link.js";
import type { EmbeddingRows } from "./embedding-rows.js";
import { microBatches, overlappingSize } from "./micro-batches.js";
import { joinResults, overlap } from "./overlap.js";
import { Post } from "./post.js";
import { RemoteStage } from "./remote-stage.js";
import { StageLost } from "./stage.js";
import { Transcript } from "./transcript.js";
import { verifyInPieces } from "./verify-in-pieces.js";

/** Each loss puts the coordinator in a worker's place, so only a stage that goes on failing there gets this far. */
const MAX_LOSSES_PER_STAGE = 4;

export function stageRange({ first, end, node }: StagePlan["ranges"][number], outline: ModelOutline): StageRange {
  return { first, end, storedBlocks: outline.storedBlocks, last: node === 0 };
}

/**
 * Runs steps through the workers' stages and then the coordinator's. Several may be under way, on different sequences.
 * When a stage is lost, all caches are cleared, and each sequence is computed again from its tokens when it is next used.
 */
export class Pipeline {
  readonly transcript: Transcript;
  readonly #plan: LoadPlan;
  readonly #stages: StagePlan;
  readonly #engine: Engine;
  readonly #meter: Meter;
  readonly #rows: Pick<EmbeddingRows, "read" | "close">;
  readonly #posts: Post[];
  readonly #attempts = new Set<Promise<unknown>>();
  #mending: Promise<void> | undefined;
  /** Set when stages may disagree about the sequences, though none was lost. */
  #confused = false;
  #closed = false;

  constructor(plan: LoadPlan, stages: StagePlan, engine: Engine, meter: Meter) {
    const { outline, ranges } = stages;
    this.#plan = plan;
    this.#stages = stages;
    this.#engine = engine;
    this.#meter = meter;
    this.#rows = plan.environment.openTables(plan.layout);
    this.#posts = ranges
      .slice(0, -1)
      .map((range) => new Post(plan, stageRange(range, outline), new RemoteStage(plan, outline, range, this.#rows)));
    const { rollback, copy } = engine;
    this.transcript = new Transcript(plan.context.sequences, { rollback, copy }, () =>
      this.#posts.map(({ stage }) => stage),
    );
  }

  /** By node. */
  get links(): (WorkerLink | undefined)[] {
    const linkOf = (node: number): WorkerLink | undefined =>
      this.#posts.find(({ remote }) => remote.node === node)?.remote.link;
    return [undefined, ...this.#plan.cluster.workers.map((_, at) => linkOf(at + 1))];
  }

  async step(entries: StepEntry[], options: StepOptions): Promise<StepResult> {
    const startMs = this.#plan.environment.clock.nowMs();
    for (let losses = 0; losses <= MAX_LOSSES_PER_STAGE * this.#posts.length && !this.#closed; losses++) {
      // A worker that is back takes over only before a first try, so that one which always fails cannot stall a step.
      if (this.#confused || this.#posts.some((post) => post.broken || (losses === 0 && post.relieved))) this.#mend();
      while (this.#mending) await this.#mending;
      const attempt = this.#attempt(entries, options);
      this.#attempts.add(attempt);
      try {
        return { ...(await attempt), elapsedMs: this.#plan.environment.clock.nowMs() - startMs };
      } catch (error) {
        if (!(error instanceof StageLost)) throw error;
      } finally {
        this.#attempts.delete(attempt);
      }
    }
    throw new TitanError(this.#closed ? "cancelled" : "unavailable", "the stages keep losing their state", {
      hint: "Check the workers with `titan logs`, or use --placement layers.",
    });
  }

  #mend(): void {
    const mend = async (): Promise<void> => {
      await Promise.allSettled(this.#attempts);
      this.#confused = true;
      for (const post of this.#posts) await post.fill();
      await this.transcript.clearCaches();
      this.#confused = false;
    };
    this.#mending ??= mend().finally(() => {
      this.#mending = undefined;
    });
  }

  async #attempt(entries: StepEntry[], options: StepOptions): Promise<StepResult> {
    try {
      for (const entry of entries) {
        const missing = await this.transcript.missing(entry);
        if (missing) await this.#run([missing], { signal: options.signal });
      }
      return await this.#run(entries, options);
    } catch (error) {
      if (!this.#closed) await this.transcript.undo(entries);
      if ((error as TitanError).code !== "not_found") throw error;
      this.#confused = true;
      throw new StageLost();
    }
  }

  async #run(entries: StepEntry[], { logits = false, signal, pieceTokens }: StepOptions): Promise<StepResult> {
    const { chunkTokens } = this.#plan.engineContext;
    const { fixedBatches, splitsSequences, ranges } = this.#stages;
    const tokens = entries.reduce((count, entry) => count + entry.tokens.length, 0);
    if (entries.length === 0 || entries.some((entry) => entry.tokens.length === 0)) {
      throw new TitanError("invalid_input", "a step needs tokens for each of its sequences");
    }
    const minTokens = minBatchTokens(this.#plan.layout, this.#plan.device.backend !== "cpu");
    const size = fixedBatches ? chunkTokens : overlappingSize(tokens, ranges.length, chunkTokens, minTokens);
    const batches = microBatches(entries, size, splitsSequences);
    const compact = this.#plan.options.wire !== "exact" && this.#posts.every(({ stage }) => stage.readsCompact);
    const alone = batches.length === 1 && this.#attempts.size <= 1;
    const upstream = this.#posts.map(({ stage, range }) => async (batch: StepEntry[], given: Uint8Array) => {
      const boundary = await stage.step(batch, given, { compact, alone });
      this.#meter.addStageBatch(stage.node, range, batch);
      return boundary;
    });
    const last = async (batch: StepEntry[], boundary: Uint8Array): Promise<StepResult> => {
      const result = await this.#engine.step(batch, logits, { boundary, tables: [], alone });
      this.#meter.addOwnBatch(batch, result);
      return result;
    };
    const route = { upstream, last, endsGeneration: this.#engine.endsGeneration };
    const result = pieceTokens
      ? await verifyInPieces(entries[0] as StepEntry, pieceTokens, route, signal)
      : joinResults(batches, await overlap(batches, route, signal));
    this.transcript.record(entries, result.accepted);
    return result;
  }

  /** The caller closes the links. */
  async close(): Promise<void> {
    this.#closed = true;
    await Promise.all(this.#posts.map((post) => post.close()));
    this.#rows.close();
  }
}
