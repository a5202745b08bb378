import { TitanError } from "../../../core/errors.js";
import type { ModelTensor } from "../../../models/gguf/expert-layer.js";
import { ALIGNMENT_KEY } from "../../../models/gguf/format.js";
import { tensorBytes } from "../../../models/gguf/ggml-types.js";
import { type Metadata, meta } from "../../../models/gguf/metadata.js";
import { readHeader } from "../../../models/gguf/reader.js";
import { fileSource } from "../../../models/gguf/source.js";
import { joinParts } from "../../../models/gguf/split.js";
import type { ModelLayout } from "../../../models/layout.js";
import { layoutFromTensors } from "../../../models/read-layout.js";
import { formatRule, type Rule } from "./plan.js";
import { bitsPerWeight, fittingType, type TargetType, targetOf } from "./target-types.js";
import { classOf, isNamedBy, layerOf } from "./tensor-classes.js";

/** GGML_QNT_VERSION. */
const QUANTIZATION_VERSION = 2;

export interface SourceModel {
  layout: ModelLayout;
  metadata: Metadata;
  tensors: ModelTensor[];
}

export interface VariantTensor {
  name: string;
  shape: readonly number[];
  type: number;
  bytes: number;
  /** The plan's type, which differs from `type` where the rows are not whole blocks of it. */
  asked: TargetType | "keep";
  source: ModelTensor;
}

/** A model as it will be once a plan has been applied. */
export interface Variant {
  rules: Rule[];
  metadata: Metadata;
  tensors: VariantTensor[];
  layout: ModelLayout;
}

export async function readSourceModel(layout: ModelLayout): Promise<SourceModel> {
  const parts = [];
  for (const { path } of layout.files) parts.push({ ...(await readHeader(await fileSource(path))), path });
  return { layout, metadata: parts[0]?.metadata ?? {}, tensors: joinParts(parts) };
}

function matchesOf({ tensors: all }: SourceModel): (rule: Rule) => ModelTensor[] {
  const tied = !all.some(({ name }) => name === "output.weight");
  const described = all.map((tensor) => ({ tensor, own: classOf(tensor), layer: layerOf(tensor.name) ?? -1 }));
  return ({ tensors, layers }) =>
    described
      .filter(({ own }) => own && isNamedBy(own, tensors, tied))
      .filter(({ layer }) => !layers || (layer >= layers.first && layer <= layers.last))
      .map(({ tensor }) => tensor);
}

/** A rule that does nothing is a mistake in the plan, or a plan for another model. `origin` says where it was written. */
export function checkRules(source: SourceModel, rules: readonly Rule[], origin: string): void {
  const matches = matchesOf(source);
  const idle = rules.find((rule) => matches(rule).length === 0);
  if (!idle) return;
  const { name, blockCount } = source.layout;
  const classes = [...new Set(source.tensors.flatMap((tensor) => classOf(tensor) ?? []))];
  throw new TitanError("invalid_input", `the rule ${formatRule(idle)} of ${origin} matches no tensor of ${name}`, {
    hint: `This model has the layers 0-${blockCount - 1} and the classes ${classes.join(", ")}. Embeddings and output are in no layer.`,
  });
}

function metadataOf(source: SourceModel, tensors: VariantTensor[], rules: Rule[]): Metadata {
  const bytesByType = new Map<number, number>();
  for (const { type, bytes } of tensors) bytesByType.set(type, (bytesByType.get(type) ?? 0) + bytes);
  const [mainType = 0] = [...bytesByType].sort((a, b) => b[1] - a[1])[0] ?? [];
  const fileType = targetOf(mainType)?.fileType;
  const kept = Object.entries(source.metadata).filter(([key]) => key !== ALIGNMENT_KEY && !key.startsWith("split."));
  return {
    ...Object.fromEntries(kept),
    ...(fileType !== undefined && { "general.file_type": meta.u32(fileType) }),
    "general.quantization_version": meta.u32(QUANTIZATION_VERSION),
    "titan.quantize.plan": meta.string(rules.map(formatRule).join(",")),
  };
}

/** With `shrinkOnly`, a tensor that the plan would make no smaller keeps its type. */
export function applyPlan(source: SourceModel, rules: Rule[], { shrinkOnly = false } = {}): Variant {
  const matches = matchesOf(source);
  const wanted = new Map(rules.flatMap((rule) => matches(rule).map(({ name }) => [name, rule.type] as const)));
  const tensors = source.tensors.map((tensor): VariantTensor => {
    const { name, shape } = tensor;
    let asked = wanted.get(name) ?? "keep";
    let type = asked === "keep" ? tensor.type : fittingType(asked, shape[0] ?? 0);
    if (shrinkOnly && bitsPerWeight(type) >= bitsPerWeight(tensor.type)) [asked, type] = ["keep", tensor.type];
    return { name, shape, type, bytes: tensorBytes(type, shape), asked, source: tensor };
  });
  const metadata = metadataOf(source, tensors, rules);
  return { rules, metadata, tensors, layout: layoutFromTensors(metadata, tensors) };
}
