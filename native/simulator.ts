import type { CacheOptions, Counters, LayerShape } from "./expert-cache.js";
import type { PredictorSpec } from "./routing.js";

/** The bits of a token's flags: it ran in one batch with the token before it; a run skips its last layer's experts. */
export const JOINS_BATCH = 1;
export const SKIPS_LAST_LAYER = 2;

/** Layers are numbered from 0, without the dense ones. The arrays are by token, then layer. */
export interface NativeTrace {
  layers: number;
  experts: number;
  k: number;
  groups: number;
  prompts: {
    flags: Uint8Array;
    topk: Uint16Array;
    probs?: Float32Array | undefined;
    guesses?: Uint16Array | undefined;
    /** Results are added up by group. */
    group: number;
  }[];
}

/** native/engine/simulate/ defines the fields of these three. */
export interface NodeTiming {
  experts: { transferMs: number; computeMs: number; rowMs: number }[];
  readsPerExpert: number;
  latencyMs: number;
  interference: number;
  waveMs: number;
}

export interface ScenarioNode {
  layers: LayerShape[];
  cache: Omit<CacheOptions, "policy" | "pageCache"> & { policy: string };
  timing: NodeTiming;
  filled: boolean;
  callMs: number;
  linkMsPerByte: number;
}

export interface Scenario {
  nodes: ScenarioNode[];
  blocks: { denseMs: number; denseRowMs: number; owners: number[]; host: number }[];
  predictor: PredictorSpec;
  stepMs: number;
  guessMs: number;
  sendMs: number;
  rowBytes: number;
  answerRowBytes: number;
  answerPairBytes: number;
  stageRowBytes: number;
  warm: boolean;
}

export interface Tally {
  tokens: number;
  ms: number;
  networkMs: number;
  wireBytes: number;
  roundTrips: number;
  nodes: Counters[];
}

/** Each call runs on one thread, off the event loop. Leave the trace's arrays alone until it ends. */
export interface Simulator {
  /** Gives a result for each group. */
  replay(trace: NativeTrace, scenario: Scenario): Promise<{ prefill: Tally; decode: Tally }[]>;
  /** By group, layer and width: the guesses that were right, the guesses made, and the experts used. */
  judgePredictor(trace: NativeTrace, predictor: PredictorSpec, widths: number[]): Promise<Float64Array>;
  /** The weights of a table for each layer that has another `depth` after it, end to end. */
  fitTables(trace: NativeTrace, kind: "transition" | "probe", depth: number): Promise<Float32Array>;
}
