import type { NpyArray } from "../../../models/routing/npy.js";
import { readNpz, writeNpz } from "../../../models/routing/npz.js";
import { badTrace, checkShape, type Shape } from "../../../models/routing/shape.js";
import { NO_EXPERT } from "../../../native/routing.js";
import { JOINS_BATCH, SKIPS_LAST_LAYER } from "../../../native/simulator.js";
import { MAX_EXPERTS, MAX_LAYERS, outOfRange, type TracePrompt, type Wanted } from "../trace.js";

export type PromptArrays = Omit<TracePrompt, "name" | "family" | "split">;

function numbersOf(path: string, name: string, { values }: NpyArray): ArrayLike<number> {
  if (Array.isArray(values)) throw badTrace(path, `${name} holds text, where numbers belong`);
  return values;
}

/** With `optional`, a negative id means no expert. */
function toIds(path: string, name: string, array: NpyArray, experts: number, optional: boolean): Uint16Array {
  const values = numbersOf(path, name, array);
  const [, layers = 1, length = 1] = array.shape;
  const ids = new Uint16Array(values.length);
  for (let at = 0; at < ids.length; at++) {
    const id = values[at] as number;
    ids[at] = optional && id < 0 ? NO_EXPERT : id;
    if ((id < experts && ids[at] === id) || (optional && id < 0)) continue;
    const row = Math.floor(at / length);
    const [token, layer] = [Math.floor(row / layers), row % layers];
    throw outOfRange(
      `${path}: ${name}[${token}, ${layer}, ${at % length}] (token ${token}, layer ${layer})`,
      id,
      experts,
    );
  }
  return ids;
}

function toProbs(path: string, array: NpyArray): Float32Array {
  const values = numbersOf(path, "probs", array);
  const probs = values instanceof Float32Array ? values : new Float32Array(values);
  const at = probs.findIndex((value) => !Number.isFinite(value));
  if (at < 0) return probs;
  const [, layers = 1, experts = 1] = array.shape;
  const row = Math.floor(at / experts);
  throw badTrace(path, `probs[${Math.floor(row / layers)}, ${row % layers}, ${at % experts}] is ${probs[at]}`);
}

/** `step` numbers the batches in which the tokens ran. Without it, each token is a batch of its own. */
function toFlags(
  tokens: number,
  steps: ArrayLike<unknown> | undefined,
  outputs: ArrayLike<unknown> | undefined,
): Uint8Array {
  return Uint8Array.from({ length: tokens }, (_, token) => {
    const joins = steps !== undefined && token > 0 && steps[token] === steps[token - 1];
    return (joins ? JOINS_BATCH : 0) | (outputs?.[token] === 0 ? SKIPS_LAST_LAYER : 0);
  });
}

/** Reads one prompt. With no `stated` shape, the arrays give it, and `experts` may be only a lower bound. */
export async function readNpzPrompt(
  path: string,
  stated: Shape | undefined,
  wanted: Wanted,
): Promise<{ shape: Shape & { statesExperts: boolean }; arrays: PromptArrays }> {
  const optional = [...(wanted.probs || !stated ? ["probs"] : []), ...(wanted.guesses ? ["lookahead"] : [])];
  const file = await readNpz(path, ["topk", "phase", "step", "last_layer_used", ...optional]);
  const topk = file.get("topk");
  const [tokens = 0, layers = 0, k = 0] = topk?.shape ?? [];
  if (!topk) throw badTrace(path, "there is no array named topk", "A trace needs topk, of shape [tokens, L, K].");
  if (topk.shape.length !== 3 || layers < 1 || layers > MAX_LAYERS || k < 1 || k > MAX_EXPERTS) {
    throw badTrace(path, `topk has the shape [${topk.shape.join(", ")}], not [tokens, L, K]`);
  }
  const shaped = (name: string, ...sizes: (number | undefined)[]): NpyArray | undefined => {
    const array = file.get(name);
    const { shape = [] } = array ?? {};
    if (
      !array ||
      (shape.length === sizes.length && sizes.every((size, axis) => (size ?? shape[axis]) === shape[axis]))
    ) {
      return array;
    }
    const needed = sizes.map((size) => size ?? "any").join(", ");
    throw badTrace(path, `${name} has the shape [${shape.join(", ")}], where topk calls for [${needed}]`);
  };
  const [probs, guesses] = [shaped("probs", tokens, layers, undefined), shaped("lookahead", tokens, layers, undefined)];
  const experts = probs?.shape[2] ?? stated?.experts;
  if (stated) checkShape(path, { layers, k, experts: experts ?? 0 }, "its index.json", stated);
  const ids = toIds(path, "topk", topk, Math.min(experts ?? MAX_EXPERTS, MAX_EXPERTS), false);
  const phases = shaped("phase", tokens)?.values;
  return {
    shape: { layers, k, experts: experts ?? ids.reduce((a, b) => Math.max(a, b), 0) + 1, statesExperts: !!experts },
    arrays: {
      topk: ids,
      phases: Array.from({ length: tokens }, (_, token) => String(phases?.[token] ?? 1)),
      flags: toFlags(tokens, shaped("step", tokens)?.values, shaped("last_layer_used", tokens)?.values),
      probs: probs && wanted.probs ? toProbs(path, probs) : undefined,
      guesses: guesses && toIds(path, "lookahead", guesses, experts ?? MAX_EXPERTS, true),
    },
  };
}

/** `tokenIds` are kept for the user: nothing reads them back. */
export function writeNpzPrompt(path: string, shape: Shape, arrays: PromptArrays, tokenIds?: number[]): Promise<void> {
  const { topk, probs, guesses, phases, flags } = arrays;
  const tokens = flags.length;
  const byLayer = (values: { length: number }): number[] => [
    tokens,
    shape.layers,
    values.length / tokens / shape.layers,
  ];
  let step = -1;
  return writeNpz(path, {
    topk: { shape: byLayer(topk), values: new Int16Array(topk) },
    phase: { shape: [tokens], values: Uint8Array.from(phases, Number) },
    step: { shape: [tokens], values: Int32Array.from(flags, (bits) => (bits & JOINS_BATCH ? step : ++step)) },
    last_layer_used: { shape: [tokens], values: flags.map((bits) => (bits & SKIPS_LAST_LAYER ? 0 : 1)) },
    ...(probs && { probs: { shape: byLayer(probs), values: probs } }),
    ...(guesses && { lookahead: { shape: byLayer(guesses), values: new Int16Array(guesses) } }),
    ...(tokenIds && { tokens: { shape: [tokens], values: Int32Array.from(tokenIds) } }),
  });
}
