import { once } from "node:events";
import { isErrorCode, TitanError, toTitanError, withHint } from "../../core/errors.js";
import { log } from "../../core/log.js";
import type { OnProgress } from "../../core/progress.js";
import { type Counters, countersSince, countersThen, makeCounters } from "../../native/expert-cache.js";
import type { Frame } from "../../native/frames.js";
import type { Open } from "../../proto/generated/titan/v1/Open.js";
import type { Reply__Output as Reply } from "../../proto/generated/titan/v1/Reply.js";
import type { StageStep } from "../../proto/generated/titan/v1/StageStep.js";
import type { SyncOptions } from "../cluster/sync.js";
import type { WorkerHandle } from "../cluster/worker-handle.js";
import type { Environment } from "./environment.js";
import { WorkerCall } from "./worker-call.js";

const FIRST_RETRY_MS = 100;
const MAX_RETRY_MS = 2000;
/** For a worker that is there but refuses, such as one with a full disk. */
const REFUSED_RETRY_MS = 15_000;

/** A call was withdrawn, the context is full, or an idle stage has given its memory back. */
export const NO_FAULT_OF_THE_WORKER: readonly string[] = ["cancelled", "context_length_exceeded", "not_found"];

export type LinkState =
  | { kind: "joining" }
  | { kind: "ready"; handle: number; arenaBytes: number; backend: string; readsCompact?: boolean }
  | { kind: "lost"; cause: TitanError };

export interface LinkJob {
  environment: Environment;
  worker: WorkerHandle;
  /** Any change ends the calls that were in flight. */
  onLinked(linked: boolean, wantsHints: boolean, holdsAll?: boolean): void;
  onReply(reply: Reply): void;
  /** Sends the worker what its store lacks, and describes its share. */
  prepare(options: Pick<SyncOptions, "signal" | "onProgress" | "verify">): Promise<Open>;
  onProgress?: OnProgress | undefined;
}

/** Keeps one worker in service: deploys its share, carries its frames, and brings it back whenever it is lost. */
export class WorkerLink {
  state: LinkState = { kind: "joining" };
  /** Totals since the link was made, whatever restarts the worker has had. */
  counters: Counters = makeCounters();
  wireBytes = 0;
  calls = 0;
  busyMs = 0;
  losses = 0;
  /** The experts in the worker's memory, each as layer * 65536 + expert. */
  resident = new Set<number>();
  /** Sees each call and its reply, for a timeline. A stage's step goes by its first layer. */
  watcher:
    | { sent(call: { callId: number; layer: number }): void; replied(reply: { callId: number; busyMs: number }): void }
    | undefined;
  /** Resolves once the first attempt has succeeded or failed. */
  readonly firstAttempt: Promise<void>;

  readonly #job: LinkJob;
  readonly #closing = new AbortController();
  readonly #running: Promise<void>;
  #call: WorkerCall | undefined;
  #lastReading: Counters = makeCounters();
  #attempted = (): void => {};

  constructor(job: LinkJob) {
    this.#job = job;
    this.firstAttempt = new Promise((resolve) => {
      this.#attempted = resolve;
    });
    this.#running = this.#keepJoined();
  }

  send(frame: Frame): void {
    this.watcher?.sent(frame);
    if (this.state.kind === "ready") this.#call?.send({ frame: { ...frame, handle: this.state.handle } });
  }

  sendStep(step: StageStep & { callId: number }, firstLayer: number): void {
    this.watcher?.sent({ callId: step.callId, layer: firstLayer });
    if (this.state.kind === "ready") this.#call?.send({ step });
  }

  /** Gives the worker up, until it has joined again. */
  drop(cause: TitanError): void {
    this.#call?.abort(cause);
  }

  cancel(callId: number): void {
    if (this.state.kind === "ready") this.#call?.send({ cancel: { callId } });
  }

  /** Waits for the worker's background fill, and renews `counters`. Returns the most that its cache has held. */
  async settle(): Promise<number> {
    const answer = this.state.kind === "ready" ? await this.#call?.ask({ settle: {} }).catch(() => {}) : undefined;
    this.#count(answer?.settled?.counters);
    return answer?.settled?.peakBytes ?? 0;
  }

  async close(): Promise<void> {
    this.#closing.abort(new TitanError("cancelled", "interrupted"));
    if (this.state.kind === "ready") this.#call?.end();
    else this.#call?.abort(this.#closing.signal.reason);
    await this.#running;
  }

  async #keepJoined(): Promise<void> {
    const { signal } = this.#closing;
    for (let waitMs = FIRST_RETRY_MS; !signal.aborted; ) {
      const startMs = this.#job.environment.clock.nowMs();
      const cause = await this.#serveUntilLost().catch(toTitanError);
      const wasSteady = this.state.kind === "ready" && this.#job.environment.clock.nowMs() - startMs > MAX_RETRY_MS;
      this.#lose(cause);
      this.#attempted();
      waitMs = wasSteady ? FIRST_RETRY_MS : Math.min(2 * waitMs, MAX_RETRY_MS);
      const passing = ["unavailable", "data_loss"].includes(cause.code);
      if (signal.aborted) break;
      await new Promise<void>((wake) => {
        const stop = (): void => {
          timer.cancel();
          signal.removeEventListener("abort", stop);
          wake();
        };
        const timer = this.#job.environment.clock.after(passing ? waitMs : REFUSED_RETRY_MS, stop);
        signal.addEventListener("abort", stop);
      });
    }
  }

  async #serveUntilLost(): Promise<never> {
    const { worker, onLinked, prepare, onProgress } = this.#job;
    const rejoining = this.state.kind === "lost";
    if (rejoining) await worker.rehandshake({ signal: this.#closing.signal });
    this.#closing.signal.throwIfAborted();
    // The stream is made first, so that its quick keepalive also watches over the deploy.
    const call = new WorkerCall(this.#job.environment, worker, {
      onReply: (reply) => this.#receive(reply),
      onBytes: (bytes) => {
        if (this.state.kind === "ready") this.wireBytes += bytes;
      },
    });
    this.#call = call;
    try {
      // Where one record was damaged, others may be.
      const verify = this.state.kind === "lost" && this.state.cause.code === "data_loss";
      const open = await prepare({ signal: call.signal, onProgress: rejoining ? undefined : onProgress, verify });
      const { opened } = await call.ask({ open: { ...open, cold: Boolean(open.cold) && !rejoining } });
      if (!opened) throw new TitanError("incompatible", `worker ${worker.name} did not open its share`);
      this.#lastReading = opened.counters ?? makeCounters();
      this.resident = new Set(opened.resident);
      const { handle, arenaBytes, backend, readsCompact } = opened;
      this.state = { kind: "ready", handle, arenaBytes, backend, readsCompact };
      onLinked(true, opened.wantsHints, opened.holdsAll);
      if (rejoining) log.info(`worker ${worker.name} is back`);
      this.#attempted();
      if (!call.signal.aborted) await once(call.signal, "abort");
    } catch (error) {
      call.abort(error);
    }
    throw call.signal.reason;
  }

  #lose(cause: TitanError): void {
    if (this.state.kind !== "lost" && !this.#closing.signal.aborted) {
      this.losses++;
      log.warn(withHint(`${cause.message}; going on without it`, cause.hint));
    }
    this.state = { kind: "lost", cause };
    this.resident.clear();
    this.#job.onLinked(false, false);
  }

  #receive(reply: Reply): void {
    const { worker, onReply } = this.#job;
    const { errorCode } = reply;
    onReply(reply);
    this.watcher?.replied(reply);
    this.calls++;
    this.busyMs += reply.busyMs;
    this.#count(reply.counters);
    for (const expert of reply.loaded) this.resident.add(expert);
    for (const expert of reply.evicted) this.resident.delete(expert);
    // Joining again also repairs the store, if a damaged record was the cause.
    if (errorCode && !NO_FAULT_OF_THE_WORKER.includes(errorCode)) {
      const code = isErrorCode(errorCode) ? errorCode : "internal";
      this.drop(new TitanError(code, `worker ${worker.name}: ${reply.errorMessage}`));
    }
  }

  #count(reading: Counters | null | undefined): void {
    if (!reading) return;
    this.counters = countersThen(this.counters, countersSince(reading, this.#lastReading));
    this.#lastReading = reading;
  }
}
