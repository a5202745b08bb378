import { setTimeout as sleep } from "node:timers/promises";

/** Timers fire late, and this much lateness is made up for. */
const CATCH_UP_MS = 50;

/** Holds all transfers that share it to one rate. */
export class Throttle {
  readonly bytesPerSec: number;
  #freeAtMs = 0;

  constructor(bytesPerSec: number) {
    this.bytesPerSec = bytesPerSec;
  }

  /** Books the bytes, and returns how long they must wait. */
  book(bytes: number, nowMs: number): number {
    this.#freeAtMs = Math.max(this.#freeAtMs, nowMs - CATCH_UP_MS) + (bytes / this.bytesPerSec) * 1000;
    return Math.max(0, this.#freeAtMs - nowMs);
  }

  async pass(bytes: number, signal: AbortSignal): Promise<void> {
    const waitMs = this.book(bytes, performance.now());
    if (waitMs > 0) await sleep(waitMs, undefined, { signal });
  }
}
