import { sum } from "../../../core/statistics.js";
import { meta } from "../../../models/gguf/metadata.js";

const [LAYERS, WIDTH, HEADS, HEAD, HIDDEN] = [4, 128, 2, 64, 96];

export const VOCABULARY = 128;

/** No n-gram of qwen4exp reaches back past this token. */
export const NGRAM_END = 7;

/** An architecture ignores the keys that it has no use for, so all start from this one set. */
export const COMMON_KEYS = {
  vocab_size: VOCABULARY,
  context_length: 2048,
  block_count: LAYERS,
  embedding_length: WIDTH,
  feed_forward_length: HIDDEN,
  logit_scale: meta.f32(1),
  leading_dense_block_count: 1,
  interleave_moe_layer_step: 2,
  expert_count: 8,
  expert_used_count: 4,
  expert_feed_forward_length: HIDDEN,
  expert_shared_feed_forward_length: HIDDEN,
  expert_shared_count: 1,
  expert_gating_func: 2,
  expert_weights_scale: meta.f32(1.5),
  expert_weights_norm: meta.bool(true),
  "attention.head_count": HEADS,
  "attention.head_count_kv": HEADS,
  "attention.layer_norm_epsilon": meta.f32(1e-5),
  "attention.layer_norm_rms_epsilon": meta.f32(1e-5),
  "attention.sliding_window": 32,
};

const alternating = { "attention.sliding_window_pattern": [1, 0, 1, 0] };
const sections = { "rope.dimension_sections": meta.i32([8, 8, 8, 8]) };
const someRecurrent = { "attention.head_count_kv": [HEADS, 0, HEADS, 0] };
const clamped = { swiglu_clamp_exp: meta.f32([0, 0.5, 1, 2]), swiglu_clamp_shexp: meta.f32([0, 1, 1, 1]) };

const stateSpace = {
  "ssm.conv_kernel": 4,
  "ssm.inner_size": 2 * WIDTH,
  "ssm.state_size": 128,
  "ssm.time_step_rank": 2,
  "ssm.group_count": 2,
};
const deltaNet = { ...stateSpace, ...sections, full_attention_interval: 2 };

const latent = {
  "attention.head_count_kv": 1,
  "attention.q_lora_rank": 64,
  "attention.kv_lora_rank": 64,
  "attention.key_length": 128,
  "attention.value_length": 64,
  "attention.key_length_mla": 96,
  "attention.value_length_mla": 64,
  "rope.dimension_count": 64,
};
const indexer = {
  "attention.indexer.head_count": 4,
  "attention.indexer.key_length": 128,
  "attention.indexer.top_k": 8,
};
const kimi = {
  ...latent,
  "attention.head_count_kv": [1, 0, 1, 0],
  "ssm.conv_kernel": 4,
  "kda.head_dim": 64,
  "kda.safe_gate": meta.bool(true),
  "kda.gate_lower_bound": meta.f32(-5),
};
const hyperConnections = {
  "hyper_connection.count": 4,
  "hyper_connection.sinkhorn_iterations": 2,
  "hyper_connection.epsilon": meta.f32(1e-6),
};
const compressed = {
  ...indexer,
  ...clamped,
  ...hyperConnections,
  expert_gating_func: 4,
  hash_layer_count: 0,
  "rope.dimension_count": HEAD / 2,
  "attention.head_count_kv": 1,
  "attention.q_lora_rank": 64,
  "attention.output_group_count": 2,
  "attention.output_lora_rank": 32,
  "attention.compress_rope_freq_base": meta.f32(160_000),
};

/** Tables of n-grams of up to three tokens, half of whose heads take two. The multipliers overflow 64 bits. */
export function ngrams(layers, { heads = 4, rowsPerHead = 101 } = {}) {
  const sizes = Array.from({ length: heads * layers.length }, (_, head) => rowsPerHead + 2 * head);
  const multipliers = Array.from(
    { length: 3 * layers.length },
    (_, at) => 2n ** 61n + 76_632_096_046_245n * BigInt(at + 1),
  );
  return {
    embedding_length_per_layer_input: 32,
    "ple.layers": layers,
    "ple.ngram_size": 3,
    "ple.heads_per_ngram": heads / 2,
    "ple.layer_multipliers": meta.u64(multipliers),
    "ple.head_offsets": meta.u64(sizes.map((_, head) => sum(sizes.slice(0, head)))),
    "ple.head_vocab_sizes": meta.u64(sizes),
  };
}

const windowHeads = { "attention.key_length_swa": HEAD, "attention.value_length_swa": HEAD };

const PLAIN = `afmoe arctic bailingmoe bailingmoe2 deepseek deepseek2-ocr dots1 exaone-moe glm4moe gpt-oss
  granite granitemoe hunyuan-moe hy_v3 laguna llada-moe llama llama4 minicpm minimax-m2 mistral3 olmoe
  phimoe qwen2moe qwen3moe rnd1 smallthinker`;

/** The keys that each architecture needs beyond the common ones. */
export const ARCHITECTURE_KEYS = {
  ...Object.fromEntries(PLAIN.split(/\s+/).map((name) => [name, {}])),
  bailingmoe3: { ...kimi, ...clamped },
  beam: { ...alternating, expert_group_count: 4, expert_group_used_count: 2 },
  clover_moe: deltaNet,
  cohere2moe: alternating,
  dbrx: { "attention.clamp_kqv": meta.f32(8) },
  deepseek2: latent,
  deepseek32: { ...latent, ...indexer },
  deepseek4: { ...compressed, "attention.compress_ratios": [0, 0, 4, 128] },
  deepseek41: {
    ...compressed,
    ...ngrams([0, 2]),
    "attention.compress_ratios": [0, 2, 1, 1],
    "attention.kv_source_layers": [1, 2],
    "attention.indexer.source_layers": [1, 2, 3],
    "engram.pad_token_id": 2,
    "engram.token_map": meta.i32(Array.from({ length: VOCABULARY }, (_, token) => token % 61)),
  },
  "ernie4_5-moe": { interleave_moe_layer_step: 1 },
  dots3note: {
    ...latent,
    ...indexer,
    ...alternating,
    "attention.indexer.types": [0, 1, 0, 1],
    "attention.kv_lora_rank_swa": 64,
    "attention.key_length_swa": 128,
    "attention.value_length_swa": 64,
    "attention.key_length_mla_swa": 96,
    "attention.value_length_mla_swa": 64,
    "rope.freq_base_swa": meta.f32(10_000),
  },
  flint: { ...alternating, "attention.rope_pattern": [1, 0, 1, 0] },
  gemma4: { ...alternating, ...windowHeads, embedding_length_per_layer_input: 0 },
  "glm-dsa": { ...latent, ...indexer },
  "glm5-next": {
    ...kimi,
    ...indexer,
    ...clamped,
    ...hyperConnections,
    "attention.key_length": 64,
    "rope.dimension_count": 0,
    "attention.indexer.kpool": 4,
    "attention.indexer.kpool_select_tail": meta.bool(true),
  },
  granite_swa: alternating,
  granitehybrid: { ...stateSpace, ...someRecurrent },
  grok: { embedding_scale: meta.f32(1) },
  grovemoe: { expert_chunk_feed_forward_length: 32, expert_group_scale: meta.f32(0.5), experts_per_group: 2 },
  hy_v4: {
    ...latent,
    ...indexer,
    ...clamped,
    ...hyperConnections,
    "hyper_connection.magnitude": meta.f32(2),
    "attention.indexer.types": [1, 0, 1, 0],
  },
  jamba: { ...stateSpace, ...someRecurrent, "ssm.state_size": 16 },
  "k2-horizon": { "attention.value_expert_count": 4, "attention.value_expert_used_count": 2 },
  "kimi-k3": {
    ...kimi,
    expert_latent_length: 64,
    "attn_res.block_size": 2,
    "activation.situ_beta": meta.f32(4),
    "activation.situ_linear_beta": meta.f32(25),
  },
  "kimi-linear": kimi,
  kolibri1: alternating,
  lfm2moe: { ...someRecurrent, "attention.sliding_window": undefined, "shortconv.l_cache": 3 },
  "maion-coder": { ...alternating, moe_latent_size: 64 },
  maple: { ...alternating, ...clamped },
  mellum: alternating,
  metis16: {
    ...stateSpace,
    ...someRecurrent,
    moe_latent_size: 64,
    "ssm.norm_epsilon": meta.f32(1e-5),
    "hyper_connection.count": 4,
    "metis.pass_count": 2,
    "metis.memory_length": 64,
    "metis.route_length": 32,
    "metis.continuation_logit_limit": meta.f32(4),
    "attention.pass_lora_rank": 8,
  },
  mimo2: alternating,
  "minimax-01": { full_attention_interval: 2, residual_scale: meta.f32(1.5) },
  "minimax-m3": {
    ...indexer,
    "attention.indexer.head_count": HEADS,
    "attention.indexer.block_size": 4,
    "attention.indexer.local_blocks": 1,
  },
  "mistral-large4": {
    ...latent,
    ...indexer,
    "attention.rope_pattern": [1, 1, 0, 0],
    "attention.indexer.types": [1, 0, 1, 1],
    "attention.kv_source_map": [0, 1, 2, 2],
  },
  mistral4: latent,
  "muse-spark": {
    ...alternating,
    moe_latent_size: 64,
    post_norm_epsilon: meta.f32(1e-5),
    "rope.freq_base_swa": meta.f32(10_000),
    final_logit_softcapping: meta.f32(30),
  },
  nemotron_h_moe: {
    ...stateSpace,
    moe_latent_size: 64,
    feed_forward_length: [0, HIDDEN, 0, HIDDEN],
    expert_used_count: [2, 2, 4, 4],
    "attention.head_count_kv": [0, 0, HEADS, 0],
  },
  qwen35moe: deltaNet,
  qwen3next: deltaNet,
  qwen3vlmoe: sections,
  qwen4exp: {
    ...deltaNet,
    ...indexer,
    ...ngrams([0]),
    "ple.conv_kernel": 4,
    "ple.eos_token_id": NGRAM_END,
    "attention.compress_ratios": [4, 4, 4, 4],
    "hyper_connection.count": 4,
    "hyper_connection.low_rank": 8,
  },
  step35: { ...alternating, ...clamped },
};

const OPTIONAL_IN_BLOCK = `ffn_gate_inp.weight exp_probs_b.bias ffn_gate_exps.weight ffn_up_exps.weight
  ffn_down_exps.weight ffn_gate_shexp.weight ffn_up_shexp.weight ffn_down_shexp.weight ffn_latent_down.weight
  ffn_latent_up.weight ssm_conv1d.bias`.split(/\s+/);

const deltaNetInputs = (layer) => (layer % 2 ? [] : ["attn_qkv.weight", "attn_gate.weight"]);

const ALSO_IN_BLOCK = {
  gemma4: () => ["attn_v.weight", "ffn_gate_up_exps.weight", "ffn_down_exps.scale"],
  "glm-dsa": () =>
    ["k_norm.weight", "k_norm.bias", "proj.weight", "attn_k.weight", "attn_q_b.weight"].map(
      (name) => `indexer.${name}`,
    ),
  qwen35moe: (layer) => ["ffn_gate_up_exps.weight", ...deltaNetInputs(layer)],
  qwen3next: deltaNetInputs,
};

/** Tensors that llama.cpp may load a model without, but that published models have. */
export function optionalTensors(architecture) {
  const names = (layer) => [...OPTIONAL_IN_BLOCK, ...(ALSO_IN_BLOCK[architecture]?.(layer) ?? [])];
  const blocks = Array.from({ length: LAYERS }, (_, layer) => names(layer).map((name) => `blk.${layer}.${name}`));
  return ["output.weight", ...blocks.flat()];
}
