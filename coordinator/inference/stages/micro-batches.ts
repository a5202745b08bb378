import type { StepEntry, StepResult } from "../../../native/engine.js";

/** A part of one of a step's entries. */
export interface EntrySlice extends StepEntry {
  /** That entry's place in the step. */
  entry: number;
}

/** With this many for each stage, the pipeline is full for four fifths of the time or more. */
const BATCHES_PER_STAGE = 8;

/** Small enough that the stages overlap, and no smaller. */
export function overlappingSize(tokens: number, stages: number, maxTokens: number, minTokens = 128): number {
  return Math.min(maxTokens, Math.max(minTokens, 64 * Math.ceil(tokens / (64 * BATCHES_PER_STAGE * stages))));
}

/** Cuts a step into batches of at most `size` tokens, in order. With `apart`, no two sequences share one. */
export function microBatches(entries: StepEntry[], size: number, apart: boolean): EntrySlice[][] {
  const batches: EntrySlice[][] = [];
  let room = 0;
  for (const [entry, { sequence, position, tokens, outputs, sample, drafted }] of entries.entries()) {
    // A draft is verified from the logits of one batch.
    if (apart || (drafted && room < tokens.length)) room = 0;
    for (let start = 0; start < tokens.length; ) {
      if (room === 0) {
        batches.push([]);
        room = size;
      }
      const end = Math.min(tokens.length, start + room);
      batches.at(-1)?.push({
        entry,
        sequence,
        position: position + start,
        tokens: tokens.slice(start, end),
        outputs: Math.max(0, end - Math.max(start, tokens.length - outputs)),
        sample: sample && end === tokens.length,
        ...(drafted && { drafted }),
      });
      room -= end - start;
      start = end;
    }
  }
  return batches;
}

export interface Route {
  /** How many stages come before the last. */
  stages: number;
  /** Those stages, as functions from one boundary to the next. Workers that follow each other are one. */
  upstream: ((batch: StepEntry[], boundary: Uint8Array) => Promise<Uint8Array>)[];
  /** Keeps the batches that are among workers from going on to the next. */
  halt(): void;
  /** Whether the last stage may begin before its boundary has come, since it has nothing else to do. */
  startsAhead: boolean;
  last(batch: StepEntry[], boundary: Uint8Array | Promise<Uint8Array>): Promise<StepResult>;
}

/** Batches on their way through the stages. Stages answer in order, which keeps the batches in order. */
class BatchesInTransit {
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
    const coming = Promise.race([this.#interrupted, Promise.all(this.#travelling.slice(at, arrived))]).then(
      ([boundary]) => boundary as Uint8Array,
    );
    const result = this.#route.last(this.#batches[at] as StepEntry[], this.#route.startsAhead ? coming : await coming);
    return (await Promise.race([this.#interrupted, Promise.all([coming, result])]))[1];
  }

  /** Lets no batch go on to another stage, and waits for the stages to answer. */
  async drain(): Promise<void> {
    this.#halt();
    await Promise.race([this.#interrupted, Promise.allSettled(this.#travelling)]);
  }

  stop(): void {
    this.#halt();
    this.#unlisten();
  }

  #halt(): void {
    if (!this.#stopped) this.#route.halt();
    this.#stopped = true;
  }
}

/**
 * Runs micro-batches through the stages, so that each works on another one. Once it has failed or been interrupted, no
 * stage gets any more of them.
 */
export async function overlap(batches: EntrySlice[][], route: Route, signal?: AbortSignal): Promise<StepResult> {
  const transit = new BatchesInTransit(batches, route, signal);
  try {
    const results: StepResult[] = [];
    for (const [at, batch] of batches.entries()) {
      // Sampling cannot be undone, so it waits until no worker can fail this step any more.
      const arrived = batch.some(({ sample }) => sample) ? batches.length : at + 1;
      // One more than there are stages, so that none waits for the wire.
      results.push(await transit.finish(at, { launched: at + route.stages + 2, arrived }));
    }
    return joinResults(batches, results);
  } finally {
    transit.stop();
  }
}

/** The results of a step's micro-batches, as if it had run whole. */
function joinResults(batches: EntrySlice[][], results: StepResult[]): StepResult {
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

/** Each micro-batch verifies its own part of the draft, and draws the token that the next micro-batch starts with. */
function cutDraft({ sequence, position, tokens }: StepEntry, size: number): StepEntry[] {
  return Array.from({ length: Math.ceil(tokens.length / size) }, (_, at) => {
    const own = tokens.slice(at * size, (at + 1) * size);
    const counts = { outputs: own.length, drafted: own.length - 1 };
    return { sequence, position: position + at * size, tokens: own, sample: true, ...counts };
  });
}

function joinVerified(earlier: StepResult, later: StepResult): StepResult {
  const between = { token: earlier.sampled[0] as number, odds: earlier.odds[0] ?? [] };
  return { ...later, accepted: [[...earlier.accepted.flat(), between, ...later.accepted.flat()]] };
}

/**
 * Verifies an entry that is one token and its draft, with every stage at work on another micro-batch. It ends at the first
 * wrong token. Sampling cannot be undone, so a failure after the first micro-batch also just ends it.
 */
export async function verifyOverlapped(
  entry: StepEntry,
  size: number,
  route: Route,
  endsGeneration: (token: number) => boolean,
  signal?: AbortSignal,
): Promise<StepResult> {
  const batches = cutDraft(entry, size).map((slice) => [slice]);
  const transit = new BatchesInTransit(batches, route, signal);
  const run = (at: number): Promise<StepResult> => transit.finish(at, { launched: at + route.stages + 1 });
  try {
    let result = await run(0);
    for (let at = 1; at < batches.length; at++) {
      const guess = entry.tokens[at * size] as number;
      const allRight = result.accepted[0]?.length === at * size - 1 && result.sampled[0] === guess;
      const next = allRight && !endsGeneration(guess) && (await run(at).catch(() => signal?.throwIfAborted()));
      if (!next) break;
      result = joinVerified(result, next);
    }
    // The stages are still busy with micro-batches that came to nothing, and that time belongs to this step.
    await transit.drain();
    return result;
  } finally {
    transit.stop();
  }
}
