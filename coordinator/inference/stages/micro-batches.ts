import type { StepEntry } from "../../../native/engine.js";

/** A part of one of a step's entries. */
export interface Piece extends StepEntry {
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
export function microBatches(entries: StepEntry[], size: number, apart: boolean): Piece[][] {
  const batches: Piece[][] = [];
  let room = 0;
  for (const [entry, { sequence, position, tokens, outputs, sample, drafted }] of entries.entries()) {
    // Guesses are verified from the logits of one batch.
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
