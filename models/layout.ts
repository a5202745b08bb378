import { TitanError } from "../core/errors.js";

/** The tensor that holds a model's n-gram or per-layer embeddings. */
export const PER_LAYER_TABLE = "per_layer_token_embd.weight";

/** Where a tensor's bytes start. */
export interface Extent {
  /** Index into `ModelLayout.files`. */
  file: number;
  /** From the start of that file. */
  offset: number;
}

/** A matrix of `rows` rows with `columns` values each. */
export interface Matrix extends Extent {
  /** A ggml_type. */
  type: number;
  columns: number;
  rows: number;
}

/**
 * One expert's slice of a weight, bias (one row) or scale (one value) tensor.
 * Expert e's bytes start at `offset + e * bytes`.
 */
export interface ExpertPart extends Matrix {
  /** The tensor's full name, such as `blk.3.ffn_up_exps.weight`. */
  name: string;
  bytes: number;
}

export interface Router {
  /** `ffn_gate_inp.weight`: a row for each expert. */
  weights: Matrix;
  /** `ffn_gate_inp.bias`, added to the logits. */
  bias?: Matrix;
  /** `exp_probs_b.bias`, added to the probabilities before the top k are chosen. */
  selectionBias?: Matrix;
}

export interface ExpertLayer {
  /** The block's number in the model, which counts dense layers too. */
  index: number;
  expertCount: number;
  /** k: the experts that one token uses. */
  expertsUsed: number;
  /** Sorted by name. Stores and hashes rely on this order. */
  parts: ExpertPart[];
  /** The sum of the parts' bytes. */
  bytesPerExpert: number;
  router?: Router;
}

/** What planning, shipping and loading need to know of a model. It comes from the header alone. */
export interface ModelLayout {
  name: string;
  architecture: string;
  /** The parts of a split GGUF in order, or the one file. */
  files: { path: string; bytes: number }[];
  blockCount: number;
  /** The width of the rows that experts take and give, or of a dense model's. */
  width: number;
  contextLength: number;
  /** Whether text must be in Unicode's composed form (NFC) for the tokenizer. llama.cpp does not see to that. */
  composesAccents?: boolean;
  /** A table of n-gram or per-layer embeddings. It stays on the disk, and is read by the row. */
  tableBytes?: number;
  /** The MTP layers after the last block, if there are any. They count in no other figure. */
  draftBytes?: number;
  /** Everything but the routed experts and that table. */
  denseBytes: number;
  /** Parts of `denseBytes`: tables in which a token looks up one row, and the matrix that makes the logits. */
  inputOnlyBytes: number;
  outputBytes: number;
  /** The part of `denseBytes` in each block. */
  blockDenseBytes: number[];
  /** Only in a dense model: the type of the largest matrix of its blocks, which stands for all in measuring speed. */
  denseType?: number;
  expertBytes: number;
  /** An estimate for planning, with an f16 cache. */
  kvBytesPerToken: number;
  /** The proportions in which the blocks share that. Without them, evenly. */
  blockKvWeights?: number[];
  /** What the cache takes beyond that estimate, such as recurrent states. Only llama.cpp can tell. */
  kvFixedBytes?: number;
  /** Only the layers that have routed experts and that inference runs. A dense model has none. */
  layers: ExpertLayer[];
}

export const isDense = (layout: ModelLayout): boolean => layout.layers.length === 0;

/** `what` is a command or a flag that means nothing without routed experts. */
export function requireExperts(layout: ModelLayout, what: string, hint = "Use a Mixture-of-Experts model."): void {
  if (!isDense(layout)) return;
  throw new TitanError("unsupported", `${what} needs routed experts, and ${layout.name} is a dense model`, { hint });
}

/** The expert layers from block `first` up to, but without, block `end`. */
export function layersIn(layout: ModelLayout, { first, end }: { first: number; end: number }): ExpertLayer[] {
  return layout.layers.filter(({ index }) => index >= first && index < end);
}
