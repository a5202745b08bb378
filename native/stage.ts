/** The blocks from `first` up to `end`. The last stage also has the head. */
export interface StageRange {
  first: number;
  end: number;
  /** The file's blocks, those that inference skips included. */
  storedBlocks: number;
  last: boolean;
}

/** A GGUF that exists only as a header and as records in a worker's store. The rest of it reads as zeros. */
export interface StoredModel {
  objectsDir: string;
  header: Uint8Array;
  fileBytes: number;
  records: { hash: string; partBytes: number[]; offsets: number[] }[];
}

/** The tensors in which a stage looks up a row for each token. */
export const LOOKUP_TABLE = /(^|_)token_embd\.weight$|tid2eid/;

export interface TableRows {
  name: string;
  rows: Uint8Array;
}

export interface StageInput {
  /** What the stage before gave. */
  boundary?: Uint8Array;
  /** In place of `boundary`: the step prepares, and then waits for `Engine.feed` with this number. */
  awaits?: number | undefined;
  /** Written over the first rows of those tensors before the step. */
  tables?: TableRows[];
  /** Whether the stage may give its activations as 16-bit rows. */
  compact?: boolean;
  /** No other step is under way, so a short one may hold up the event loop. */
  alone?: boolean;
}

/** How a stage is to treat one step. */
export type StepFlags = Pick<StageInput, "compact" | "alone">;

export interface Cuts {
  /** The blocks before which a stage may end. The count of blocks itself is the cut before the head. */
  allowed: number[];
  /** Why the first of the others is not allowed. */
  refusal?: string;
  /** The last block that reads the tokens' embeddings, rather than only what earlier blocks made of them. */
  lastEmbeddingReader: number;
  /** Whether llama.cpp splits a batch of several sequences, as it does for recurrent layers. */
  splitsSequences: boolean;
}
