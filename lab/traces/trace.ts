import { TitanError } from "../../core/errors.js";
import { textOf } from "../../core/text-of.js";
import type { ModelLayout } from "../../models/layout.js";
import type { NativeTrace } from "../../native/simulator.js";
import type { Split } from "../common/workload.js";

/** Above any model's, and low enough that tables by layer and expert stay small. */
export const MAX_LAYERS = 1024;
export const MAX_EXPERTS = 16_384;

/** Layers with routed experts, experts in each, and experts that a token uses in each. */
export interface Shape {
  layers: number;
  experts: number;
  k: number;
}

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

export function badTrace(place: string, fault: string, hint = "Copy the file again, or make it anew."): TitanError {
  return new TitanError("invalid_input", `${place}: ${fault}`, { hint });
}

export function outOfRange(place: string, id: unknown, experts: number): TitanError {
  const fault = `expert ${textOf(id).slice(0, 40)} is out of range: ids run from 0 to ${experts - 1}`;
  return badTrace(place, fault, "Check that the trace is of the model that it describes.");
}

export const describeShape = ({ layers, experts, k }: Shape): string =>
  `${layers} layers of ${experts} experts, ${k} a token`;

export const tokenCount = ({ prompts }: Trace): number => prompts.reduce((sum, { flags }) => sum + flags.length, 0);

export const familiesOf = ({ prompts }: Trace): string[] => [...new Set(prompts.map(({ family }) => family))];

/** Results are grouped as in `familiesOf`. */
export function toNative(trace: Trace): NativeTrace {
  const { layers, experts, k } = trace;
  const groups = new Map(familiesOf(trace).map((family, group) => [family, group]));
  const prompts = trace.prompts.map((prompt) => ({ ...prompt, group: groups.get(prompt.family) ?? 0 }));
  return { layers, experts, k, groups: groups.size, prompts };
}

export function shapeOf({ name, layers }: ModelLayout): Shape {
  const { expertCount = 0, expertsUsed = 0 } = layers[0] ?? {};
  if (layers.some((layer) => layer.expertCount !== expertCount || layer.expertsUsed !== expertsUsed)) {
    throw new TitanError("unsupported", `the layers of ${name} differ in their number of experts`, {
      hint: "Traces and fitted predictors need a model whose layers are alike.",
    });
  }
  return { layers: layers.length, experts: expertCount, k: expertsUsed };
}

/** Throws unless what `source` holds is of a model of the shape `wanted`, which `other` names. */
export function checkShape(
  source: string,
  found: Shape & { statesExperts?: boolean },
  other: string,
  wanted: Shape,
): void {
  const expertsFit = found.statesExperts === false ? found.experts <= wanted.experts : found.experts === wanted.experts;
  if (expertsFit && found.layers === wanted.layers && found.k === wanted.k) return;
  const shapes = `${describeShape(found)}, where ${other} has ${describeShape(wanted)}`;
  throw badTrace(source, `it is of another model's shape: ${shapes}`, "Use files of one and the same model.");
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
