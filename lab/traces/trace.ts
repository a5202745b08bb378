import type { TitanError } from "../../core/errors.js";
import { sum } from "../../core/statistics.js";
import { textOf } from "../../core/text-of.js";
import type { ModelLayout } from "../../models/layout.js";
import { badTrace, checkShape, type Shape, shapeOf } from "../../models/routing/shape.js";
import type { NativeTrace } from "../../native/simulator.js";
import type { Split } from "../common/workload.js";

/** Above any model's, and low enough that tables by layer and expert stay small. */
export const MAX_LAYERS = 1024;
export const MAX_EXPERTS = 16_384;

/** One sequence of tokens. The arrays are by token, then layer. */
export interface TracePrompt {
  name: string;
  family: string;
  split: Split | undefined;
  /** For each token: its phase as the file codes it, and the bits of native/simulator.ts. */
  phases: string[];
  flags: Uint8Array;
  topk: Uint16Array;
  probs?: Float32Array | undefined;
  /** Lookahead's, made one layer earlier, the likeliest first. */
  guesses?: Uint16Array | undefined;
}

export interface Trace extends Shape {
  /** The file or folder, for messages. */
  source: string;
  /** False where `experts` is only the highest id plus one. */
  statesExperts: boolean;
  /** For each layer, if the trace says. Layers of one class share slots. */
  sizes?: { bytes: number; sizeClass: number }[] | undefined;
  model?: { name: string; path?: string | undefined; width?: number | undefined } | undefined;
  prompts: TracePrompt[];
}

/** Which of the large optional arrays to read. */
export interface Wanted {
  probs?: boolean | undefined;
  guesses?: boolean | undefined;
}

export function outOfRange(place: string, id: unknown, experts: number): TitanError {
  const fault = `expert ${textOf(id).slice(0, 40)} is out of range: ids run from 0 to ${experts - 1}`;
  return badTrace(place, fault, "Check that the trace is of the model that it describes.");
}

export const tokenCount = ({ prompts }: Trace): number => sum(prompts.map(({ flags }) => flags.length));

export const familiesOf = ({ prompts }: Trace): string[] => [...new Set(prompts.map(({ family }) => family))];

/** Results are grouped as in `familiesOf`. */
export function toNative(trace: Trace): NativeTrace {
  const { layers, experts, k } = trace;
  const groups = new Map(familiesOf(trace).map((family, group) => [family, group]));
  const prompts = trace.prompts.map((prompt) => ({ ...prompt, group: groups.get(prompt.family) ?? 0 }));
  return { layers, experts, k, groups: groups.size, prompts };
}

/** The engine lets layers share slots if their experts have the same parts. */
export function sizesOf({ layers }: ModelLayout): NonNullable<Trace["sizes"]> {
  const forms = layers.map(({ parts }) => parts.map(({ type, columns, rows }) => [type, columns, rows]).join(" "));
  return layers.map((layer, at) => ({ bytes: layer.bytesPerExpert, sizeClass: forms.indexOf(forms[at] ?? "") }));
}

/** The trace with the model's own sizes. Throws if it is of another shape. */
export function matchModel(trace: Trace, layout: ModelLayout): Trace {
  const shape = shapeOf(layout);
  checkShape(trace.source, trace, layout.name, shape);
  const model = { name: layout.name, width: layout.width };
  return { ...trace, ...shape, statesExperts: true, sizes: sizesOf(layout), model };
}
