// GLM-5.3-Flash: linear attention (KDA) and indexed latent attention (MLA), over four residual streams.
// Where a tensor has several names, the first is the published checkpoint's. `forget_gate`, `conv1d` and `attn_hc` are
// transformers' own and early mlx-vlm's; the fused matrices, `embed_q` and `unembed_out` are mlx-vlm's.
import { z } from "zod";
import { type Metadata, meta } from "../../gguf/metadata.js";
import { count, Heads, insist, layersOfType, type ModelConfig, settingsOf, Width } from "../config.js";
import type { Family, Network } from "../family.js";
import { mtpKeys } from "../hyperparameters.js";
import { type MappedTensor, type Scope, slice, times, transposing } from "../mapping.js";
import { decayRates, ends, experts, feedForward, outputNorm, router } from "./modules.js";

/** llama.cpp aborts on any other number of residual streams. */
const STREAMS = 4;
const USUAL_LOWER_BOUND = -5;

const Kernel = z.int().min(2).max(64);
const Settings = z.object({
  intermediate_size: Width,
  first_k_dense_replace: z.int().nonnegative().default(3),
  mlp_layer_types: z.array(z.string()).nullish(),
  n_shared_experts: count(64).default(1),
  n_group: z.int().default(1),
  routed_scaling_factor: z.number().positive().default(2.5),
  swiglu_limit: z.number().positive().default(10),
  q_lora_rank: Width,
  kv_lora_rank: Width,
  qk_nope_head_dim: Width,
  qk_rope_head_dim: z.int().default(0),
  v_head_dim: Width,
  index_n_heads: Heads,
  index_head_dim: Width,
  index_topk: Width,
  index_kpool: count(1024),
  index_kpool_always_select_tail: z.boolean().default(true),
  indexer_types: z.array(z.string()).nullish(),
  hc_mult: z.int().default(STREAMS),
  hc_eps: z.number().positive().default(1e-6),
  hc_sinkhorn_iters: count(1024).default(20),
  linear_num_heads: Heads.default(64),
  linear_head_dim: Width.default(128),
  linear_conv_kernel_dim: Kernel.default(4),
  linear_lower_bound: z.number().negative().nullable().default(USUAL_LOWER_BOUND),
  /** The published spelling of the four above. */
  linear_attn_config: z
    .object({
      num_heads: Heads.nullish(),
      head_dim: Width.nullish(),
      short_conv_kernel_size: Kernel.nullish(),
      gate_lower_bound: z.number().negative().nullish(),
      safe_gate: z.boolean().default(true),
    })
    .nullish(),
});

interface Model extends Omit<ModelConfig, "intermediate_size">, z.infer<typeof Settings> {
  isLinear: boolean[];
  denseLayers: number;
  /** Whether each layer runs the indexer. One that does not reuses the choice of the last that did. */
  indexes: boolean[];
}

function readSettings(config: ModelConfig): z.infer<typeof Settings> {
  const stated = settingsOf(config, Settings);
  const linear = stated.linear_attn_config;
  if (!linear) return stated;
  const bound = linear.gate_lower_bound === undefined ? stated.linear_lower_bound : linear.gate_lower_bound;
  return {
    ...stated,
    linear_num_heads: linear.num_heads ?? stated.linear_num_heads,
    linear_head_dim: linear.head_dim ?? stated.linear_head_dim,
    linear_conv_kernel_dim: linear.short_conv_kernel_size ?? stated.linear_conv_kernel_dim,
    linear_lower_bound: bound ?? (linear.safe_gate ? USUAL_LOWER_BOUND : null),
  };
}

function readModel(config: ModelConfig, root: Scope): Model {
  const stated = readSettings(config);
  const isLinear = layersOfType(config, "linear_attention", (layer) => layer % 4 !== 3);
  const isDense = isLinear.map((_, layer) =>
    stated.mlp_layer_types ? stated.mlp_layer_types[layer] === "dense" : layer < stated.first_k_dense_replace,
  );
  const indexes = isLinear.map((linear, layer) =>
    stated.indexer_types
      ? stated.indexer_types[layer] !== "shared"
      : linear || root.layer(layer).has("self_attn.indexer.wk.weight"),
  );
  const denseLayers = isDense.indexOf(false);
  insist(
    config,
    denseLayers >= 0 && !isDense.includes(true, denseLayers),
    "experts in all layers after the dense ones",
  );
  insist(config, indexes[isLinear.indexOf(false)] === true, "an indexer in its first layer of latent attention");
  insist(config, stated.hc_mult === STREAMS, `an hc_mult of ${STREAMS}`);
  insist(config, stated.n_group === 1, "one group of experts");
  insist(config, stated.qk_rope_head_dim === 0, "a qk_rope_head_dim of 0");
  insist(config, stated.linear_num_heads === config.num_attention_heads, "as many linear heads as attention heads");
  insist(
    config,
    stated.index_kpool > 1 && stated.index_topk % stated.index_kpool === 0,
    "an index_kpool above 1 that divides index_topk",
  );
  return { ...config, ...stated, isLinear, denseLayers, indexes };
}

function linearAttention(model: Model, scope: Scope): MappedTensor[] {
  const { hidden_size: width, linear_num_heads: heads, linear_head_dim: head, linear_conv_kernel_dim: kernel } = model;
  const inner = heads * head;
  const forgetGate = (name: string): string[] => [name, `forget_gate.${name}`];
  const letters = ["q", "k", "v"];
  const threeOf = (suffix: string): [string, number][] =>
    letters.map((letter) => [`${letter}_${suffix}.weight`, inner]);
  const projections = scope.takeParts("qkv_proj.weight", threeOf("proj"), width);
  const kernels = scope.takeParts(["conv1d.weight", "qkv_conv.conv.weight"], threeOf("conv1d"), kernel);
  const [forget, beta, gate] = scope.takeParts(
    "fbg_a_proj.weight",
    [
      [forgetGate("f_a_proj.weight"), head],
      ["b_proj.weight", heads],
      ["g_a_proj.weight", head],
    ],
    width,
  );
  return [
    ...projections.map((run, i) => scope.tensor(`attn_${letters[i]}.weight`, "matrix", [run])),
    ...kernels.map((run, i) => scope.tensor(`ssm_conv1d_${letters[i]}.weight`, "precise", [run], [kernel, 1, inner])),
    scope.tensor("ssm_f_a.weight", "matrix", [forget]),
    scope.matrix("ssm_f_b.weight", forgetGate("f_b_proj.weight"), [inner, head]),
    scope.tensor("ssm_beta.weight", "precise", [beta]),
    decayRates(scope, forgetGate("A_log"), heads),
    scope.precise("ssm_dt.bias", forgetGate("dt_bias"), [inner]),
    scope.tensor("ssm_g_a.weight", "matrix", [gate]),
    scope.matrix("ssm_g_b.weight", "g_b_proj.weight", [inner, head]),
    scope.precise("ssm_norm.weight", "o_norm.weight", [head]),
    scope.matrix("attn_output.weight", "o_proj.weight", [width, inner]),
  ];
}

/** llama.cpp attends in the latent space: `k_b` takes each head's query there, and `v_b` brings its result back. */
function latentMaps(model: Model, scope: Scope): MappedTensor[] {
  const { num_attention_heads: heads, kv_lora_rank: rank, qk_nope_head_dim: keys, v_head_dim: values } = model;
  const [keyShape, valueShape] = [
    [keys, rank, heads],
    [rank, values, heads],
  ];
  if (scope.has("embed_q.weight")) {
    return [
      scope.tensor("attn_k_b.weight", "matrix", [scope.take("embed_q.weight", keyShape.toReversed())], keyShape),
      scope.tensor(
        "attn_v_b.weight",
        "matrix",
        [scope.take("unembed_out.weight", valueShape.toReversed())],
        valueShape,
      ),
    ];
  }
  const both = scope.take("kv_b_proj.weight", [heads * (keys + values), rank]);
  const keyRuns = times(heads, (head) => slice(both, head * (keys + values), keys));
  const valueRuns = times(heads, (head) => slice(both, head * (keys + values) + keys, values));
  return [
    { ...scope.tensor("attn_k_b.weight", "matrix", keyRuns, keyShape), edit: transposing(rank) },
    scope.tensor("attn_v_b.weight", "matrix", valueRuns, valueShape),
  ];
}

function indexer(model: Model, scope: Scope): MappedTensor[] {
  const { hidden_size: width, index_n_heads: heads, index_head_dim: head } = model;
  return [
    scope.precise("indexer.k_norm.weight", "k_norm.weight", [head]),
    scope.precise("indexer.k_norm.bias", "k_norm.bias", [head]),
    scope.precise("indexer.proj.weight", "weights_proj.weight", [heads, width]),
    scope.matrix("indexer.attn_k.weight", "wk.weight", [head, width]),
    scope.matrix("indexer.attn_q_b.weight", "wq_b.weight", [heads * head, model.q_lora_rank]),
    scope.precise("indexer_compressor_gate.weight", "index_kpool_compress_gate", [head, width]),
    scope.precise("indexer_compressor_ape.weight", "index_kpool_compress_ape", [model.index_kpool, head]),
  ];
}

function latentAttention(model: Model, scope: Scope, indexes: boolean): MappedTensor[] {
  const { hidden_size: width, num_attention_heads: heads, q_lora_rank: queryRank, kv_lora_rank: rank } = model;
  const [queries, latent] = scope.takeParts(
    "qkv_a_proj.weight",
    [
      ["q_a_proj.weight", queryRank],
      ["kv_a_proj_with_mqa.weight", rank],
    ],
    width,
  );
  return [
    scope.tensor("attn_q_a.weight", "matrix", [queries]),
    scope.precise("attn_q_a_norm.weight", "q_a_layernorm.weight", [queryRank]),
    scope.matrix("attn_q_b.weight", "q_b_proj.weight", [heads * model.qk_nope_head_dim, queryRank]),
    scope.tensor("attn_kv_a_mqa.weight", "matrix", [latent]),
    scope.precise("attn_kv_a_norm.weight", "kv_a_layernorm.weight", [rank]),
    ...latentMaps(model, scope),
    scope.matrix("attn_output.weight", "o_proj.weight", [width, heads * model.v_head_dim]),
    ...(indexes || scope.has("indexer.wk.weight") ? indexer(model, scope.within("indexer")) : []),
  ];
}

function streamMixers(model: Model, layer: Scope): MappedTensor[] {
  const mixes = (2 + STREAMS) * STREAMS;
  const shapes = { fn: [mixes, STREAMS * model.hidden_size], base: [mixes], scale: [3] };
  return ["attn", "ffn"].flatMap((site) =>
    Object.entries(shapes).map(([part, shape]) =>
      layer.precise(`hc_${site}_${part}.weight`, [`hc_${site}_${part}`, `${site}_hc.${part}`], shape),
    ),
  );
}

function expertBlock(model: Model, block: Scope): MappedTensor[] {
  return [
    router(model, block),
    block.precise("exp_probs_b.bias", "gate.e_score_correction_bias", [model.expertCount]),
    ...feedForward(model, block.within("shared_experts"), model.n_shared_experts * model.expertWidth, "_shexp"),
    ...experts(model, block),
  ];
}

/** What the MTP layer has in place of the stream mixers. It may have copies of the embedding and the output matrix. */
function mtpEnds(model: Model, layer: Scope): MappedTensor[] {
  const width = model.hidden_size;
  const copies = { embed_tokens: "embed_tokens.weight", shared_head_head: "shared_head.head.weight" };
  return [
    layer.matrix("nextn.eh_proj.weight", "eh_proj.weight", [width, 2 * width]),
    layer.precise("nextn.enorm.weight", "enorm.weight", [width]),
    layer.precise("nextn.hnorm.weight", "hnorm.weight", [width]),
    layer.precise("nextn.shared_head_norm.weight", "shared_head.norm.weight", [width]),
    ...Object.entries(copies)
      .filter(([, source]) => layer.has(source))
      .map(([name, source]) => layer.matrix(`nextn.${name}.weight`, source, [model.vocab_size, width])),
  ];
}

function layerTensors(model: Model, root: Scope, index: number): MappedTensor[] {
  const layer = root.layer(index);
  const [mixer, block] = [layer.within("self_attn"), layer.within("mlp")];
  return [
    layer.precise("attn_norm.weight", "input_layernorm.weight", [model.hidden_size]),
    layer.precise("ffn_norm.weight", "post_attention_layernorm.weight", [model.hidden_size]),
    ...(index < model.num_hidden_layers ? streamMixers(model, layer) : mtpEnds(model, layer)),
    ...(model.isLinear[index]
      ? linearAttention(model, mixer)
      : latentAttention(model, mixer, model.indexes[index] ?? true)),
    ...(index < model.denseLayers ? feedForward(model, block, model.intermediate_size) : expertBlock(model, block)),
  ];
}

function keysOf(model: Model, blocks: number): Metadata {
  const clamps = meta.f32(times(blocks, () => model.swiglu_limit));
  return {
    leading_dense_block_count: meta.u32(model.denseLayers),
    expert_shared_count: meta.u32(model.n_shared_experts),
    expert_weights_scale: meta.f32(model.routed_scaling_factor),
    expert_weights_norm: meta.bool(model.norm_topk_prob ?? true),
    swiglu_clamp_exp: clamps,
    swiglu_clamp_shexp: clamps,
    // llama.cpp knows a layer of linear attention by its having no key-value head.
    "attention.head_count_kv": meta.i32(times(blocks, (layer) => (model.isLinear[layer] ? 0 : 1))),
    "attention.key_length": meta.u32(model.kv_lora_rank),
    "attention.value_length": meta.u32(model.kv_lora_rank),
    "attention.key_length_mla": meta.u32(model.qk_nope_head_dim),
    "attention.value_length_mla": meta.u32(model.v_head_dim),
    "attention.q_lora_rank": meta.u32(model.q_lora_rank),
    "attention.kv_lora_rank": meta.u32(model.kv_lora_rank),
    // The indexer's norm, whose epsilon is not a setting in transformers.
    "attention.layer_norm_epsilon": meta.f32(1e-6),
    "attention.indexer.head_count": meta.u32(model.index_n_heads),
    "attention.indexer.key_length": meta.u32(model.index_head_dim),
    "attention.indexer.top_k": meta.u32(model.index_topk),
    "attention.indexer.kpool": meta.u32(model.index_kpool),
    "attention.indexer.kpool_select_tail": meta.bool(model.index_kpool_always_select_tail),
    "attention.indexer.types": meta.bool(model.indexes),
    "rope.dimension_count": meta.u32(0),
    "ssm.conv_kernel": meta.u32(model.linear_conv_kernel_dim),
    "kda.head_dim": meta.u32(model.linear_head_dim),
    ...(model.linear_lower_bound !== null && { "kda.gate_lower_bound": meta.f32(model.linear_lower_bound) }),
    "hyper_connection.count": meta.u32(STREAMS),
    "hyper_connection.sinkhorn_iterations": meta.u32(model.hc_sinkhorn_iters),
    "hyper_connection.epsilon": meta.f32(model.hc_eps),
  };
}

function map(config: ModelConfig, root: Scope): Network {
  const model = readModel(config, root);
  // config.json still counts the MTP layer in checkpoints that were saved without it.
  const hasMtp = root.layer(config.num_hidden_layers).has("eh_proj.weight");
  const blocks = config.num_hidden_layers + (hasMtp ? 1 : 0);
  return {
    tensors: [
      ...ends(config, root, [outputNorm(config, root)], false),
      ...times(blocks, (layer) => layerTensors(model, root, layer)).flat(),
    ],
    keys: { ...keysOf(model, blocks), ...mtpKeys(config, hasMtp) },
  };
}

export const GLM_5_NEXT: Family = {
  modelType: "glm5_next",
  title: "GLM-5.3-Flash",
  architecture: "glm5-next",
  defaults: { ropeTheta: 1e4, normEpsilon: 1e-5 },
  map,
};
