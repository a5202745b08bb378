import { TitanError } from "../../core/errors.js";
import { type ModelLayout, requireExperts } from "../layout.js";

/** Layers with routed experts, experts in each, and experts that a token uses in each. */
export interface Shape {
  layers: number;
  experts: number;
  k: number;
}

export function badTrace(place: string, fault: string, hint = "Copy the file again, or make it anew."): TitanError {
  return new TitanError("invalid_input", `${place}: ${fault}`, { hint });
}

export const describeShape = ({ layers, experts, k }: Shape): string =>
  `${layers} layers of ${experts} experts, ${k} a token`;

export function shapeOf(layout: ModelLayout): Shape {
  requireExperts(layout, "a trace or a predictor");
  const { name, layers } = layout;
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
