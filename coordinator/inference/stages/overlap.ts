import type { StepEntry, StepResult } from "../../../native/engine.js";
import type { Piece } from "./micro-batches.js";

export interface Route {
  /** The stages before the last, each as a function from one boundary to the next. */
  upstream: ((batch: StepEntry[], boundary: Uint8Array) => Promise<Uint8Array>)[];
  last(batch: StepEntry[], boundary: Uint8Array): Promise<StepResult>;
}

/**
 * Runs micro-batches through the stages, so that each works on another one. Stages answer in order, which keeps the
 * batches in order. Once it has failed or been interrupted, no stage gets any more of them.
 */
export async function overlap(
  batches: Piece[][],
  { upstream, last }: Route,
  signal?: AbortSignal,
): Promise<StepResult[]> {
  let stopped = false;
  let interrupt = (): void => {};
  const interrupted = new Promise<never>((_, reject) => {
    interrupt = () => reject(signal?.reason);
  });
  const travelling: Promise<Uint8Array>[] = [];
  const travel = async (batch: Piece[]): Promise<Uint8Array> => {
    let boundary: Uint8Array = new Uint8Array();
    for (const step of upstream) if (!stopped) boundary = await step(batch, boundary);
    return boundary;
  };
  const launchUpTo = (count: number): void => {
    for (const batch of batches.slice(travelling.length, count)) {
      const trip = travel(batch);
      trip.catch(() => {});
      travelling.push(trip);
    }
  };

  signal?.throwIfAborted();
  signal?.addEventListener("abort", interrupt);
  try {
    const results: StepResult[] = [];
    for (const [at, batch] of batches.entries()) {
      // Sampling cannot be undone, so it waits until no worker can fail this step any more.
      const needed = batch.some(({ sample }) => sample) ? batches.length : at + 1;
      // One more than there are stages, so that none waits for the wire.
      launchUpTo(Math.max(needed, at + upstream.length + 2));
      const [boundary] = await Promise.race([interrupted, Promise.all(travelling.slice(at, needed))]);
      results.push(await Promise.race([interrupted, last(batch, boundary as Uint8Array)]));
    }
    return results;
  } finally {
    stopped = true;
    signal?.removeEventListener("abort", interrupt);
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
