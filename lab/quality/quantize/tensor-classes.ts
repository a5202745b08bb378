import type { TensorInfo } from "../../../models/gguf/format.js";
import { ggmlType } from "../../../models/gguf/ggml-types.js";

const SINGLE_CLASSES = ["expert_gate_up", "expert_down", "attention", "dense", "embeddings", "output"] as const;
export type TensorClass = (typeof SINGLE_CLASSES)[number];

/** What a rule may name. */
export const CLASS_NAMES = ["all", "experts", ...SINGLE_CLASSES] as const;
export type ClassName = (typeof CLASS_NAMES)[number];

/** Routers, norms, and the small matrices that llama.cpp's kernels want as they are. */
const PRECISE =
  /gate_inp|tid2eid|norm|conv|altup|laurel|per_layer_model_proj|position_embd|token_types|indexer\.[kq]_proj|time_mix|attn_rel_b|ssm_[ad]\./;

export function layerOf(name: string): number | undefined {
  const index = /^blk\.(\d+)\./.exec(name)?.[1];
  return index === undefined ? undefined : Number(index);
}

/** Undefined for a tensor that always keeps its type. */
export function classOf({ name, shape, type }: TensorInfo): TensorClass | undefined {
  const isMatrix = shape.slice(1).some((length) => length > 1);
  if (!isMatrix || !name.endsWith(".weight") || PRECISE.test(name) || /^i\d+$/.test(ggmlType(type).name)) return;
  if (/\.ffn_(gate|up|gate_up)_exps\./.test(name)) return "expert_gate_up";
  if (name.includes(".ffn_down_exps.")) return "expert_down";
  if (name.endsWith("token_embd.weight")) return "embeddings";
  if (name === "output.weight") return "output";
  return /\.(attn|ssm)_/.test(name) ? "attention" : "dense";
}

/** In a model that is `tied`, the embeddings are the output matrix too, and answer to both names. */
export function isNamedBy(own: TensorClass, name: ClassName, tied: boolean): boolean {
  if (name === "experts") return own === "expert_gate_up" || own === "expert_down";
  return name === "all" || name === own || (tied && name === "output" && own === "embeddings");
}
