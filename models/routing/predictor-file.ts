import { expandHome } from "../../core/paths.js";
import type { PredictorSpec } from "../../native/routing.js";
import { readNpz, writeNpz } from "./npz.js";
import { badTrace, checkShape, type Shape } from "./shape.js";

export const FITTED_KINDS = ["transition", "probe"] as const;
export type FittedKind = (typeof FITTED_KINDS)[number];
export const MAX_DEPTH = 4;

const VERSION = 1;

export interface FittedPredictor {
  kind: FittedKind;
  depth: number;
  shape: Shape;
  /** For each layer that has another `depth` after it, the weights of a table. */
  weights: Float32Array;
}

export const isFittedKind = (kind: unknown): kind is FittedKind => FITTED_KINDS.includes(kind as FittedKind);

/** For the engine. `indexes` gives the model's number for each layer of the trace, where the two differ. */
export function toSpec({ kind, depth, shape, weights }: FittedPredictor, indexes?: number[]): PredictorSpec {
  const { layers, experts } = shape;
  const size = (experts + 1) * experts;
  const tables = Array.from({ length: layers - depth }, (_, layer) => ({
    source: indexes?.[layer] ?? layer,
    target: indexes?.[layer + depth] ?? layer + depth,
    experts,
    weights: weights.subarray(layer * size, (layer + 1) * size),
  }));
  return { kind, depth, tables };
}

export function writePredictorFile(path: string, { kind, depth, shape, weights }: FittedPredictor): Promise<void> {
  const { layers, experts, k } = shape;
  return writeNpz(path, {
    predictor_version: { shape: [], values: Int32Array.of(VERSION) },
    kind: { shape: [], values: [kind] },
    depth: { shape: [], values: Int32Array.of(depth) },
    shape: { shape: [3], values: Int32Array.of(layers, experts, k) },
    weights: { shape: [layers - depth, experts + 1, experts], values: weights },
  });
}

export async function isPredictorFile(path: string): Promise<boolean> {
  return (await readNpz(path, ["predictor_version"]).catch(() => undefined))?.size === 1;
}

/** Throws unless it was fitted for the shape `wanted`, which `owner` names. */
export async function readPredictorFile(path: string, owner: string, wanted: Shape): Promise<FittedPredictor> {
  const file = await readNpz(expandHome(path), ["predictor_version", "kind", "depth", "shape", "weights"]);
  const [version, kind, depth] = ["predictor_version", "kind", "depth"].map((name) => file.get(name)?.values[0]);
  const refuse = (fault: string): Error => badTrace(path, fault, "Make one with `titan trace fit`.");
  if (version === undefined) throw refuse("it is not a predictor");
  if (version !== VERSION) throw refuse(`it is a predictor of version ${version}, and this Titan reads ${VERSION}`);
  const [layers = 0, experts = 0, k = 0] = Array.from<unknown, number>(file.get("shape")?.values ?? [], Number);
  const shape = { layers, experts, k };
  checkShape(path, shape, owner, wanted);
  const weights = file.get("weights")?.values;
  if (!isFittedKind(kind) || !Number.isInteger(depth) || Number(depth) < 1 || Number(depth) > MAX_DEPTH) {
    throw refuse("its kind or its depth is unknown");
  }
  const size = (layers - Number(depth)) * (experts + 1) * experts;
  if (!(weights instanceof Float32Array) || weights.length !== size || !weights.every(Number.isFinite)) {
    throw refuse(`its weights are not ${size} finite numbers of 32 bits`);
  }
  return { kind, depth: Number(depth), shape, weights };
}
