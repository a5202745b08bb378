import { type Metadata, meta } from "../gguf/metadata.js";
import type { ModelConfig } from "./config.js";

/** llama.cpp has no sliding window for these families. Within one window that makes no difference. */
function contextLength(config: ModelConfig): number {
  const slides = config.use_sliding_window ?? config.family.modelType === "mixtral";
  const { kind, factor, original_max_position_embeddings: original } = config.rope;
  const stretched = kind === "yarn" ? Math.floor((original ?? 0) * (factor ?? 1)) : 0;
  const length = Math.min(2 ** 31, Math.max(config.max_position_embeddings, stretched));
  return slides && config.sliding_window ? Math.min(length, config.sliding_window) : length;
}

function ropeScaling({ rope, max_position_embeddings }: ModelConfig): Metadata {
  if (rope.kind === "default") return {};
  const original = rope.original_max_position_embeddings ?? max_position_embeddings;
  return {
    "rope.scaling.type": meta.string(rope.kind),
    "rope.scaling.factor": meta.f32(rope.factor ?? max_position_embeddings / original),
    "rope.scaling.original_context_length": meta.u32(original),
  };
}

function familyKeys(config: ModelConfig): Metadata {
  if (config.family.architecture === "granitemoe") {
    return {
      "attention.scale": meta.f32(config.attention_multiplier ?? 1),
      embedding_scale: meta.f32(config.embedding_multiplier ?? 1),
      residual_scale: meta.f32(config.residual_multiplier ?? 1),
      logit_scale: meta.f32(config.logits_scaling ?? 1),
    };
  }
  if (!config.family.hasSharedExpert) return {};
  return { expert_shared_feed_forward_length: meta.u32(config.shared_expert_intermediate_size ?? 0) };
}

/** The GGUF keys that describe the network, without the architecture's name before them. */
export function hyperparameters(config: ModelConfig): Metadata {
  const { defaults } = config.family;
  return {
    vocab_size: meta.u32(config.vocab_size),
    context_length: meta.u32(contextLength(config)),
    embedding_length: meta.u32(config.hidden_size),
    block_count: meta.u32(config.num_hidden_layers),
    feed_forward_length: meta.u32(config.intermediate_size ?? config.expertWidth),
    expert_feed_forward_length: meta.u32(config.expertWidth),
    expert_count: meta.u32(config.expertCount),
    expert_used_count: meta.u32(config.num_experts_per_tok),
    "attention.head_count": meta.u32(config.num_attention_heads),
    "attention.head_count_kv": meta.u32(config.kvHeads),
    "attention.key_length": meta.u32(config.headWidth),
    "attention.value_length": meta.u32(config.headWidth),
    "attention.layer_norm_rms_epsilon": meta.f32(config.rms_norm_eps ?? defaults.normEpsilon),
    "rope.dimension_count": meta.u32(config.headWidth),
    "rope.freq_base": meta.f32(config.rope.rope_theta ?? config.rope_theta ?? defaults.ropeTheta),
    ...ropeScaling(config),
    ...familyKeys(config),
  };
}
