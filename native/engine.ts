import type { BackendChoice } from "./addon.js";
import type { Samples, Sampling, Vocabulary } from "./chat.js";
import type { CacheOptions, ExpertCache, LayerShape } from "./expert-cache.js";
import type { Frame, Step } from "./frames.js";
import type { KvCache } from "./kv-cache.js";
import type { RoutingMethods, RoutingOptions } from "./routing.js";
import type { Cuts, StageInput, StageRange, StoredModel } from "./stage.js";

export type { Sampling, Vocabulary };

/** `inverse` guesses the least likely experts, to measure what a useless predictor costs. */
export const PREDICTORS = ["lookahead", "previous-token", "previous-rank", "none", "inverse"] as const;
export type Predictor = (typeof PREDICTORS)[number];

interface StoredMatrix {
  type: number;
  columns: number;
  rows: number;
  file: number;
  offset: number;
}

export interface ShardedLayer extends LayerShape {
  parts: (StoredMatrix & { name: string })[];
  router?:
    | { weights: StoredMatrix; bias?: StoredMatrix | undefined; selectionBias?: StoredMatrix | undefined }
    | undefined;
  /** For a stored model: the record of each of `experts`. */
  hashes?: string[];
}

export interface ModelOptions {
  paths: string[];
  backend: BackendChoice;
  /** Loads as llama.cpp does by default, by mapping the file. */
  stock: boolean;
  repack: boolean;
  /** The layers whose experts llama.cpp is not to hold. */
  shardedLayers: ShardedLayer[];
  /** Also loads the MTP layers, for `draft`. A probe then predicts their cache and activations, not the model's. */
  draftLayers?: boolean | undefined;
}

/** What the KV cache keeps its keys and values in. */
export const CACHE_TYPES = ["f16", "q8_0", "q4_0"] as const;
export type CacheType = (typeof CACHE_TYPES)[number];

/** A step of more than `fromTokens` borrows working memory from the slot cache: this much for each further token. */
export interface Loan {
  fromTokens: number;
  bytesPerToken: number;
}

export interface ContextOptions {
  /** Shared by all sequences. */
  contextTokens: number;
  cacheType: CacheType;
  /** The most tokens, and the most outputs, of one step. */
  chunkTokens: number;
  maxOutputs: number;
  loan?: Loan | null;
  sequences: number;
  threads: number;
  /** The slots for checkpoints. */
  checkpoints?: number | undefined;
  /** How many of a step's tokens a recurrent state can take back, where llama.cpp can do that. */
  snapshots?: number | undefined;
  /** Every token's last hidden row is computed, as a draft head needs. All stages must agree on it. */
  keepsRows?: boolean | undefined;
  /** The blocks whose input rows a draft head reads. Stages pass them on to the last. */
  keptInputs?: number[];
}

export interface EngineOptions extends ModelOptions {
  context: ContextOptions;
  /** With this, llama.cpp holds and runs only that range of blocks. */
  stage?: StageRange | undefined;
  /** With this, the model comes from a worker's store, and `paths` are only its routers' records. */
  stored?: StoredModel;
  /** A file with a draft head, for a model that has none of its own. */
  draftFile?: ModelOptions | undefined;
  /** Lets idle CPU threads poll, which is quicker only with the cores to themselves. */
  spin: boolean;
  cache: CacheOptions;
  routing: RoutingOptions;
  wire: "exact" | "fast";
  /** The coordinator and its workers. */
  nodeCount: number;
  /** Whether a slow worker's call goes to the next owner before its deadline. */
  hedge: boolean;
  /** How long the engine polls for a reply before it sleeps. */
  pollMs?: number;
}

export interface StepEntry {
  sequence: number;
  /** Of the first token. */
  position: number;
  tokens: number[];
  /** How many of the last tokens need logits. */
  outputs: number;
  sample: boolean;
  /**
   * How many of the last tokens are guesses. They need outputs, as does the token before them, where sampling starts.
   * It goes on while it draws the guesses, and the sequence forgets those that it did not draw.
   */
  drafted?: number | undefined;
}

/** Totals since the load. The lists have an entry for each node. */
export interface DispatchTotals {
  servingMs: number;
  networkMs: number;
  rowsUsed: number[];
  failovers: number[];
  /** Of `guessedFor` experts that were used, the predictor had `guessedRight` among its first k. */
  guessedRight: number;
  guessedFor: number;
}

export interface StepResult extends Samples {
  /** All outputs in order, or empty. */
  logits: Float32Array;
  /** What a stage gives to the next. */
  boundary: Uint8Array;
  elapsedMs: number;
  dispatch: DispatchTotals;
}

export interface MemoryUse {
  denseBytes: number;
  kvBytes: number;
  activationBytes: number;
}

/** A model's shapes and vocabulary, without its weights. */
export interface Probe extends Vocabulary {
  /** Whether a sequence can forget its last tokens and keep the others. A recurrent state cannot. */
  rollsBack(): boolean;
  /** If some layers attend only to the latest tokens, how many those are. Else 0. */
  windowTokens(): number;
  /** What llama.cpp would allocate. */
  predictMemory(context: ContextOptions): Promise<MemoryUse>;
  /** The probe must be on the CPU. */
  findCuts(blockCount: number): Promise<Cuts>;
  dispose(): void;
}

/** Takes the engine's frames to workers. */
export interface Carrier {
  send(node: number, frame: Frame): void;
  cancel(node: number, callId: number): void;
}

/**
 * The coordinator's model. Calls that return a promise run in order on one native thread.
 * The cache's and the cluster's methods need at least one sharded layer.
 */
export interface Engine extends Vocabulary, KvCache, ExpertCache, RoutingMethods {
  load(options: EngineOptions): Promise<void>;
  /** If it fails, its sequences are rolled back. With checkpoints, the caller must do that. */
  step(entries: StepEntry[], wantLogits: boolean, stage?: StageInput): Promise<StepResult>;
  /** Gives a step the boundary that it awaits, or with null fails it. Each such step needs one call. */
  feed(awaited: number, boundary: Uint8Array | null): void;
  /** The draft head's guesses at what follows `last`, which is each sequence's token at `position`. */
  draft(orders: { sequence: number; position: number; last: number; depth: number }[]): Promise<number[][]>;
  setSampler(sequence: number, sampling: Sampling, history: number[]): Promise<void>;
  /** Fails the load or the step that is under way. */
  cancel(): void;
  dispose(): Promise<void>;

  /** The rows that each expert of the sharded layers has been given. A list ends at the last expert that was used. */
  expertUses(): { layer: number; rows: number[] }[];
  /** A sharded layer's maths, for workers. */
  stepsOf(layer: number): Step[];
  useOwners(layers: { index: number; owners: number[][] }[]): Promise<void>;
  /** Any change ends the calls that were in flight to that node. */
  setLinked(node: number, linked: boolean, wantsHints: boolean, holdsAll?: boolean): void;
  /** `rows` is null if the worker could not answer. */
  deliver(node: number, callId: number, rows: Uint8Array | null, wantsHints: boolean): void;
}
