/**
 * Makes `sequence` the first `length` tokens of `source`, which is itself for a rollback. A checkpoint is a copy of the
 * recurrent and sliding-window state, which cannot be cut off by position. Its slots count from 1.
 */
export interface SequenceChange {
  sequence: number;
  source: number;
  length: number;
  /** The checkpoint to go back to if the state cannot be cut at `length`. With none, all is then forgotten. */
  restore?: number | undefined;
  /** Changes nothing, and saves a checkpoint of the sequence in this slot. */
  save?: number | undefined;
}

/** Bytes of a sequence's state: see native/engine/state/sequence-rows.h. A tensor's name has its layer in it. */
export interface StatePart {
  name: string;
  bytes: Uint8Array;
}

export interface Positions {
  from: number;
  to: number;
}

/** What an engine remembers of its sequences. These calls and its steps take effect in their order. */
export interface KvCache {
  /** Resolves to the sequence's new length. */
  changeSequence(change: SequenceChange): Promise<number>;
  /** With a `checkpoint`, the parts also say how to go on from `to`. Slot 0 is for a model that needs none. */
  readSegment(sequence: number, positions: Positions & { checkpoint?: number | undefined }): Promise<StatePart[]>;
  /** Starts a restore from the last segment's parts, with the `cells/N` of all segments joined. */
  placeSequence(sequence: number, length: number, parts: StatePart[]): Promise<void>;
  /** A placed sequence is of use only once all its segments have been written. */
  writeSegment(sequence: number, positions: Positions, parts: StatePart[]): Promise<void>;
}
