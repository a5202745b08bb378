import type { StepEntry, StepResult } from "../../../native/engine.js";
import type { Piece } from "./micro-batches.js";

export interface Route {
  /** The stages before the last, each as a function from one boundary to the next. */
  upstream: ((batch: StepEntry[], boundary: Uint8Array) => Promise<Uint8Array>)[];
  last(batch: StepEntry[], boundary: Uint8Array): Promise<StepResult>;
}

/** Batches on their way through the stages. Stages answer in order, which keeps the batches in order. */
export class Trips {
  readonly #batches: StepEntry[][];
  readonly #route: Route;
  readonly #travelling: Promise<Uint8Array>[] = [];
  readonly #interrupted: Promise<never>;
  #unlisten = (): void => {};
  #stopped = false;

  /** The caller stops it. */
  constructor(batches: StepEntry[][], route: Route, signal?: AbortSignal) {
    signal?.throwIfAborted();
    this.#batches = batches;
    this.#route = route;
    this.#interrupted = new Promise((_, reject) => {
      const interrupt = (): void => reject(signal?.reason);
      signal?.addEventListener("abort", interrupt);
      this.#unlisten = () => signal?.removeEventListener("abort", interrupt);
    });
  }

  async #travel(batch: StepEntry[]): Promise<Uint8Array> {
    let boundary: Uint8Array = new Uint8Array();
    for (const step of this.#route.upstream) if (!this.#stopped) boundary = await step(batch, boundary);
    return boundary;
  }

  /** Sends off the first `launched` batches, and runs one on the last stage once the first `arrived` have come. */
  async finish(
    at: number,
    { launched, arrived = at + 1 }: { launched: number; arrived?: number },
  ): Promise<StepResult> {
    for (const batch of this.#batches.slice(this.#travelling.length, Math.max(launched, arrived))) {
      const trip = this.#travel(batch);
      trip.catch(() => {});
      this.#travelling.push(trip);
    }
    const [boundary] = await Promise.race([this.#interrupted, Promise.all(this.#travelling.slice(at, arrived))]);
    return Promise.race([
      this.#interrupted,
      this.#route.last(this.#batches[at] as StepEntry[], boundary as Uint8Array),
    ]);
  }

  /** Lets no batch go on to another stage, and waits for the stages to answer. */
  async drain(): Promise<void> {
    this.#stopped = true;
    await Promise.race([this.#interrupted, Promise.allSettled(this.#travelling)]);
  }

  stop(): void {
    this.#stopped = true;
    this.#unlisten();
  }
}

/**
 * Runs micro-batches through the stages, so that each works on another one. Once it has failed or been interrupted, no
 * stage gets any more of them.
 */
export async function overlap(batches: Piece[][], route: Route, signal?: AbortSignal): Promise<StepResult[]> {
  const trips = new Trips(batches, route, signal);
  try {
    const results: StepResult[] = [];
    for (const [at, batch] of batches.entries()) {
      // Sampling cannot be undone, so it waits until no worker can fail this step any more.
      const arrived = batch.some(({ sample }) => sample) ? batches.length : at + 1;
      // One more than there are stages, so that none waits for the wire.
      results.push(await trips.finish(at, { launched: at + route.upstream.length + 2, arrived }));
    }
    return results;
  } finally {
    trips.stop();
  }
}

/** The results of a step's micro-batches, as if it had run whole. */
export function joinResults(batches: Piece[][], results: StepResult[]): StepResult {
  const joined = results.at(-1) as StepResult;
  if (results.length === 1) return joined;
  const byEntry = <Field extends "sampled" | "odds" | "failures" | "accepted">(field: Field): StepResult[Field] => {
    const values: unknown[] = [];
    for (const [at, batch] of batches.entries()) {
      for (const [place, { entry }] of batch.entries()) values[entry] = results[at]?.[field][place];
    }
    return values as StepResult[Field];
  };
  const logits = new Float32Array(results.reduce((length, result) => length + result.logits.length, 0));
  let filled = 0;
  for (const result of results) {
    logits.set(result.logits, filled);
    filled += result.logits.length;
  }
  return {
    ...joined,
    logits,
    sampled: byEntry("sampled"),
    odds: byEntry("odds"),
    failures: byEntry("failures"),
    accepted: byEntry("accepted"),
  };
}
