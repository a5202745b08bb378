import { log } from "../../../core/log.js";
import type { StageRange } from "../../../native/stage.js";
import type { LoadPlan } from "../load-plan.js";
import type { RemoteStage } from "./remote-stage.js";
import type { Stage } from "./stage.js";
import { StandIn } from "./stand-in.js";

/** Each change of hands costs a rebuild of the KV cache, so a worker that keeps failing waits longer each time. */
const FIRST_REST_MS = 500;
const MAX_REST_MS = 60_000;

/** One worker's place in the pipeline, and who fills it now: that worker, or the coordinator in its stead. */
export class Post {
  readonly remote: RemoteStage;
  readonly range: StageRange;
  readonly #plan: LoadPlan;
  #standIn: StandIn | undefined;
  #restMs = FIRST_REST_MS;
  #changedAtMs = 0;
  #closed = false;

  constructor(plan: LoadPlan, range: StageRange, remote: RemoteStage) {
    this.#plan = plan;
    this.range = range;
    this.remote = remote;
  }

  get stage(): Stage {
    return this.#standIn ?? this.remote;
  }

  get broken(): boolean {
    return !this.#standIn && !this.remote.intact;
  }

  /** Whether the worker is back, and should take over again. */
  get relieved(): boolean {
    return (
      this.#standIn !== undefined &&
      this.remote.ready &&
      this.#plan.environment.clock.nowMs() - this.#changedAtMs > this.#restMs
    );
  }

  /** Fills the post. Every sequence must be cleared afterwards. */
  async fill(): Promise<void> {
    const { first, end } = this.range;
    if (this.relieved) {
      await this.#dismiss();
      this.#changedAtMs = this.#plan.environment.clock.nowMs();
    }
    if (this.#standIn) return;
    this.remote.restart();
    if (this.remote.intact || this.#closed) return;
    log.info(`the coordinator takes over layers ${first} to ${end - 1}`);
    const steady = this.#plan.environment.clock.nowMs() - this.#changedAtMs > 10 * this.#restMs;
    this.#restMs = steady ? FIRST_REST_MS : Math.min(2 * this.#restMs, MAX_REST_MS);
    this.#standIn = new StandIn(this.#plan);
    await this.#standIn.load(this.#plan, this.range).catch(async (error: unknown) => {
      await this.#dismiss();
      throw error;
    });
    this.#changedAtMs = this.#plan.environment.clock.nowMs();
  }

  async #dismiss(): Promise<void> {
    const standIn = this.#standIn;
    this.#standIn = undefined;
    await standIn?.close();
  }

  close(): Promise<void> {
    this.#closed = true;
    return this.#dismiss();
  }
}
