/** Stands where a trace has no expert. */
export const NO_EXPERT = 0xffff;

/** Scores the experts of layer `target` from layer `source`. */
export interface PredictorTable {
  source: number;
  target: number;
  experts: number;
  /** A row of scores for each expert of the source, and then a row of biases. */
  weights: Float32Array;
}

export interface PredictorSpec {
  kind: string;
  /** How many layers ahead it guesses: 1, unless it is fitted or the oracle. */
  depth?: number | undefined;
  /** For the fitted kinds. */
  tables?: PredictorTable[] | undefined;
}

export interface RoutingOptions {
  predictor: PredictorSpec;
  /** Above 0, decoding favours resident experts. The router's first `keep` choices stay; 0 is the default count. */
  bias: number;
  keep: number;
  /** Above 0, routing is recorded, with this many of lookahead's guesses. */
  recordedGuesses: number;
}

/** A row for each token that passed one layer. The first layer has no guesses. */
export interface RecordedLayer {
  topk: Uint16Array;
  probs: Float32Array;
  guesses: Uint16Array;
}

/** They need at least one sharded layer. */
export interface RoutingMethods {
  /** Tells the bias which experts the workers hold, each as layer * 65536 + expert. */
  useRemoteResidency(experts: Uint32Array): Promise<void>;
  /** For each sharded layer, what has been recorded since the last call. */
  takeRouting(): Promise<RecordedLayer[]>;
}
