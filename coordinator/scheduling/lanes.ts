import type { StepEntry, StepResult } from "../../native/engine.js";
import type { LoadedModel } from "../inference/loaded-model.js";
import { type Usage, usageSince } from "../inference/usage.js";
import { type Batch, entryOf } from "./batch.js";

/** A step that has ended. `usage` is what the model has done since the one before it ended. */
export type Landed = { batch: Batch; entries: StepEntry[] } & (
  | { result: StepResult; usage: Usage }
  | { error: unknown }
);

/** The steps in flight. A model has one lane, or one for each pipeline stage, so that all its nodes can work at once. */
export class Lanes {
  readonly #model: LoadedModel;
  readonly #flying = new Map<Batch, AbortController>();
  readonly #landed: Landed[] = [];
  #usage: Usage;
  #wake: (() => void) | undefined;

  constructor(model: LoadedModel) {
    this.#model = model;
    this.#usage = model.usage();
  }

  get hasRoom(): boolean {
    return this.#flying.size < this.#model.lanes;
  }

  /** Those of the steps in flight, which no sequence counts yet. */
  get tokens(): number {
    return [...this.#flying.keys()].reduce((sum, batch) => sum + batch.tokens, 0);
  }

  /** Whether a step in flight holds part of a prompt. */
  get reading(): boolean {
    return [...this.#flying.keys()].some(({ promptTokens }) => promptTokens > 0);
  }

  launch(batch: Batch): void {
    const controller = new AbortController();
    const entries = batch.shares.map(entryOf);
    this.#flying.set(batch, controller);
    for (const { job } of batch.shares) job.stepping = true;
    const stepping = this.#model
      .step(entries, { signal: controller.signal, pieceTokens: batch.proposal?.pieceTokens })
      .then((result) => ({ result, usage: this.#usageSinceLast() }))
      .catch((error: unknown) => ({ error }));
    // Node takes an addon's results ahead of sockets and timers, so quick steps alone would starve those.
    void Promise.all([stepping, this.#model.plan.environment.clock.yield()]).then(([outcome]) => {
      this.#landed.push({ batch, entries, ...outcome });
      this.wake();
    });
  }

  /** Interrupts the steps that nobody waits for any more. */
  cancelAbandoned(): void {
    for (const [{ shares }, controller] of this.#flying) if (shares.every(({ job }) => job.ended)) controller.abort();
  }

  /** Frees the lane of a step that has ended, if there is one. */
  take(): Landed | undefined {
    const landed = this.#landed.shift();
    if (!landed) return undefined;
    const nowMs = this.#model.plan.environment.clock.nowMs();
    this.#flying.delete(landed.batch);
    for (const { job } of landed.batch.shares) Object.assign(job, { stepping: false, steppedAtMs: nowMs });
    return landed;
  }

  /** Waits until a step ends or `wake` is called. With none in flight, it does not wait. */
  async wait(): Promise<void> {
    if (this.#flying.size === 0 || this.#landed.length > 0) return;
    await new Promise<void>((resolve) => {
      this.#wake = resolve;
    });
  }

  wake(): void {
    this.#wake?.();
  }

  #usageSinceLast(): Usage {
    const before = this.#usage;
    this.#usage = this.#model.usage();
    return usageSince(this.#usage, before);
  }
}
