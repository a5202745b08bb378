import { TitanError } from "../../core/errors.js";
import type { Handover__Output as Handover } from "../../proto/generated/titan/v1/Handover.js";

/** Rows seldom overtake their step. A peer that sends more is cut off, and goes through the coordinator. */
const MAX_EARLY = 64;
/** A few for each stage and each step in flight. */
const MAX_AWAITED = 4096;

type Take = (handover: Handover | undefined) => void;

/** Joins a stage's steps, which the coordinator sends, with their rows, which the stage before does. */
export class Inbox {
  /** Ends the streams of peers when the stage has no more use for them. */
  readonly closed: AbortSignal;
  readonly #closing = new AbortController();
  readonly #early = new Map<number, Handover>();
  readonly #awaited = new Map<number, Take>();
  #lastCallId = 0;

  constructor() {
    this.closed = this.#closing.signal;
  }

  get isAwaiting(): boolean {
    return this.#awaited.size > 0;
  }

  /** Calls `take` once: with the step's rows, or with nothing if it is given up. Steps come in the order of their ids. */
  expect(callId: number, take: Take): void {
    if (callId <= this.#lastCallId || this.#awaited.size >= MAX_AWAITED) {
      throw new TitanError("invalid_input", `step ${callId} is out of order, or too many await their rows`);
    }
    const handover = this.#early.get(callId);
    this.#lastCallId = callId;
    for (const id of this.#early.keys()) if (id <= callId) this.#early.delete(id);
    if (handover || this.closed.aborted) take(handover);
    else this.#awaited.set(callId, take);
  }

  deliver(handover: Handover): void {
    if (handover.callId > this.#lastCallId) {
      if (this.#early.size >= MAX_EARLY)
        throw new TitanError("resource_exhausted", "rows came for too many unknown steps");
      this.#early.set(handover.callId, handover);
    }
    this.#end(handover.callId, handover);
  }

  giveUp(callId: number): void {
    this.#end(callId, undefined);
  }

  close(): void {
    this.#closing.abort();
    this.#early.clear();
    for (const callId of this.#awaited.keys()) this.giveUp(callId);
  }

  #end(callId: number, handover: Handover | undefined): void {
    const take = this.#awaited.get(callId);
    this.#awaited.delete(callId);
    take?.(handover);
  }
}
