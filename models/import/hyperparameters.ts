import { type Metadata, meta } from "../gguf/metadata.js";
import type { ModelConfig } from "./config.js";

/** llama.cpp has no sliding window for Mixtral or Qwen. Within one window that makes no difference. */
function contextLength(config: ModelConfig): number {
  const slides = config.use_sliding_window ?? config.family.modelType === "mixtral";
  const { kind, factor, original_max_position_embeddings: original } = config.rope;
  const stretched = kind === "yarn" ? Math.floor((original ?? 0) * (factor ?? 1)) : 0;
  const length = Math.min(2 ** 31, Math.max(config.max_position_embeddings, stretched));
  return slides && config.sliding_window ? Math.min(length, config.sliding_window) : length;
}

function ropeScaling({ rope, max_position_embeddings }: ModelConfig): Metadata {
  if (rope.kind !== "linear" && rope.kind !== "yarn") return {};
  const original = rope.original_max_position_embeddings ?? max_position_embeddings;
  return {
    "rope.scaling.type": meta.string(rope.kind),
    "rope.scaling.factor": meta.f32(rope.factor ?? max_position_embeddings / original),
    "rope.scaling.original_context_length": meta.u32(original),
  };
}

function expertKeys({ expertWidth, expertCount, expertsUsed }: ModelConfig): Metadata {
  if (expertCount === 0) return {};
  return {
    expert_feed_forward_length: meta.u32(expertWidth),
    expert_count: meta.u32(expertCount),
    expert_used_count: meta.u32(expertsUsed),
  };
}

/** llama.cpp counts the MTP layer among the blocks, as the last one. */
export function mtpKeys(config: ModelConfig, hasMtp: boolean): Metadata {
  return hasMtp ? { block_count: meta.u32(config.num_hidden_layers + 1), nextn_predict_layers: meta.u32(1) } : {};
}

/** The GGUF keys that every family has, without the architecture's name before them. */
export function hyperparameters(config: ModelConfig): Metadata {
  const { defaults } = config.family;
  return {
    vocab_size: meta.u32(config.vocab_size),
    context_length: meta.u32(contextLength(config)),
    embedding_length: meta.u32(config.hidden_size),
    block_count: meta.u32(config.num_hidden_layers),
    feed_forward_length: meta.u32(config.intermediate_size ?? config.expertWidth),
    ...expertKeys(config),
    "attention.head_count": meta.u32(config.num_attention_heads),
    "attention.head_count_kv": meta.u32(config.kvHeads),
    "attention.key_length": meta.u32(config.headWidth),
    "attention.value_length": meta.u32(config.headWidth),
    "attention.layer_norm_rms_epsilon": meta.f32(config.rms_norm_eps ?? defaults.normEpsilon),
    "rope.dimension_count": meta.u32(Math.floor(config.headWidth * config.rope.share)),
    "rope.freq_base": meta.f32(config.rope.base),
    ...ropeScaling(config),
  };
}
