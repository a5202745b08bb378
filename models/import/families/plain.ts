// The families whose layers are all alike: attention, then experts or one feed-forward network.
import { z } from "zod";
import { type Metadata, meta } from "../../gguf/metadata.js";
import { cannotImport } from "../checkpoint.js";
import { insist, type ModelConfig, settingsOf } from "../config.js";
import type { Family, Network } from "../family.js";
import { computedRow, type MappedTensor, type Scope, times } from "../mapping.js";
import {
  type AttentionForm,
  attention,
  ends,
  experts,
  expertsWithShared,
  feedForward,
  outputNorm,
  ROUTER_NAMES,
  router,
} from "./modules.js";

/** What llama.cpp's graph for a family takes for granted. */
interface Form extends AttentionForm {
  /** Whether the graph rescales the top k weights to sum to 1; config.json must agree, where it has a say. */
  normalizesTopK?: boolean;
  hasSharedExpert?: boolean;
  /** Whether the graph can use the embedding as its output matrix. */
  canTieOutput?: boolean;
  /** Whether the graph takes the query heads to add up to the model's width. */
  hasSquareAttention?: boolean;
  keys?(config: ModelConfig): Metadata;
}

function check(config: ModelConfig, form: Form): void {
  const { num_attention_heads: heads, family } = config;
  const normalizes = config.norm_topk_prob ?? false;
  if (form.normalizesTopK === !normalizes) {
    const why = `norm_topk_prob is ${normalizes}, and llama.cpp runs ${family.title} only with ${!normalizes}`;
    throw cannotImport(config.checkpoint, why);
  }
  const isSquare = heads * config.headWidth === config.hidden_size;
  insist(config, isSquare || !form.hasSquareAttention, "heads that add up to hidden_size");
  insist(config, config.kvHeads === heads || form.queryKeyNorm !== "row", "as many key-value heads as query heads");
}

/** Llama 3 slows the rotations that are too slow to repeat within its first context. llama.cpp takes their divisors. */
function ropeDivisors({ rope, headWidth }: ModelConfig, root: Scope): MappedTensor {
  const [factor, low, high] = [rope.factor ?? 8, rope.low_freq_factor ?? 1, rope.high_freq_factor ?? 4];
  const divisors = Float32Array.from({ length: headWidth / 2 }, (_, pair) => {
    const turns =
      (rope.original_max_position_embeddings ?? 8192) / (2 * Math.PI * rope.base ** ((2 * pair) / headWidth));
    const kept = Math.min(1, Math.max(0, (turns - low) / (high - low)));
    return 1 / (kept + (1 - kept) / factor);
  });
  return root.tensor("rope_freqs.weight", "precise", [computedRow("rope_scaling", divisors)]);
}

function feedForwardBlock(config: ModelConfig, layer: Scope, form: Form): MappedTensor[] {
  const sparse = layer.within("block_sparse_moe");
  const block = sparse.has(ROUTER_NAMES) ? sparse : layer.within("mlp");
  if (config.family.isDense) return feedForward(config, block, config.expertWidth);
  return form.hasSharedExpert ? expertsWithShared(config, block) : [router(config, block), ...experts(config, block)];
}

function mapper(form: Form): Family["map"] {
  return (config, root): Network => {
    check(config, form);
    const layerTensors = (layer: Scope): MappedTensor[] => [
      layer.precise("attn_norm.weight", "input_layernorm.weight", [config.hidden_size]),
      ...attention(config, layer, form),
      layer.precise("ffn_norm.weight", "post_attention_layernorm.weight", [config.hidden_size]),
      ...feedForwardBlock(config, layer, form),
    ];
    const tensors = [
      ...ends(config, root, [outputNorm(config, root)], form.canTieOutput ?? false),
      ...(config.rope.kind === "llama3" ? [ropeDivisors(config, root)] : []),
      ...times(config.num_hidden_layers, (layer) => layerTensors(root.layer(layer))).flat(),
    ];
    return { tensors, keys: form.keys?.(config) ?? {} };
  };
}

const Scale = z.number().positive().nullish();
const GraniteScales = z.object({
  attention_multiplier: Scale,
  embedding_multiplier: Scale,
  residual_multiplier: Scale,
  logits_scaling: Scale,
});

function graniteKeys(config: ModelConfig): Metadata {
  const scales = settingsOf(config, GraniteScales);
  return {
    "attention.scale": meta.f32(scales.attention_multiplier ?? 1),
    embedding_scale: meta.f32(scales.embedding_multiplier ?? 1),
    residual_scale: meta.f32(scales.residual_multiplier ?? 1),
    logit_scale: meta.f32(scales.logits_scaling ?? 1),
  };
}

export const PLAIN_FAMILIES: readonly Family[] = [
  {
    modelType: "llama",
    title: "Llama",
    architecture: "llama",
    isDense: true,
    defaults: { ropeTheta: 1e4, normEpsilon: 1e-6 },
    map: mapper({ interleavesRope: true, canTieOutput: true, hasOutputBias: true }),
  },
  {
    modelType: "olmoe",
    title: "OLMoE",
    architecture: "olmoe",
    defaults: { ropeTheta: 1e4, normEpsilon: 1e-5 },
    map: mapper({ normalizesTopK: false, queryKeyNorm: "row", hasSquareAttention: true }),
  },
  {
    modelType: "granitemoe",
    title: "Granite-MoE",
    architecture: "granitemoe",
    defaults: { ropeTheta: 1e4, normEpsilon: 1e-6 },
    map: mapper({ interleavesRope: true, canTieOutput: true, hasOutputBias: true, keys: graniteKeys }),
  },
  {
    modelType: "mixtral",
    title: "Mixtral",
    architecture: "llama",
    defaults: { ropeTheta: 1e6, normEpsilon: 1e-5 },
    map: mapper({ interleavesRope: true, canTieOutput: true }),
  },
  {
    modelType: "qwen2_moe",
    title: "Qwen2-MoE",
    architecture: "qwen2moe",
    defaults: { ropeTheta: 1e4, normEpsilon: 1e-6 },
    map: mapper({
      normalizesTopK: false,
      hasSharedExpert: true,
      hasSquareAttention: true,
      keys: (config) => ({ expert_shared_feed_forward_length: meta.u32(config.shared_expert_intermediate_size ?? 0) }),
    }),
  },
  {
    modelType: "qwen3_moe",
    title: "Qwen3-MoE",
    architecture: "qwen3moe",
    defaults: { ropeTheta: 1e4, normEpsilon: 1e-6 },
    map: mapper({ normalizesTopK: true, queryKeyNorm: "head", canTieOutput: true }),
  },
];
