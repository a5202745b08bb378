// Qwen3.5's layers, with several residual streams, an indexer that picks what attention sees, and a table of n-grams.
import { z } from "zod";
import { type Metadata, meta } from "../../gguf/metadata.js";
import { cannotImport } from "../checkpoint.js";
import { count, Heads, insist, type ModelConfig, settingsOf, Width } from "../config.js";
import type { Family, Network } from "../family.js";
import { mtpKeys } from "../hyperparameters.js";
import { type MappedTensor, type RowRun, type Scope, slice, times } from "../mapping.js";
import { type DeltaNet, deltaNetParts, hybridKeys, isConvertedByMlx, plusOne, readDeltaNet } from "./delta-net.js";
import { attention, ends, expertsWithShared } from "./modules.js";

const Settings = z.object({
  hc_count: z.int().min(2).max(64).default(4),
  hc_lowrank: Width.default(320),
  indexer_n_heads: Heads,
  indexer_head_dim: Width,
  indexer_budget: Width,
  indexer_compress_ratio: z.int().min(2).max(1024),
  output_gate_type: z.string().nullish(),
  /** Counted from 1. */
  ple_layer_ids: z.array(count(512)).nullish(),
  ple_embed_dim: Width.nullish(),
  ple_conv_kernel_size: count(64).default(4),
  ngram_size: z.int().min(2).max(8).default(3),
  heads_per_ngram: count(64).default(8),
  split_ngram_parts: count(4096).default(512),
});

type Model = ModelConfig & z.infer<typeof Settings> & { net: DeltaNet };

function norm(scope: Scope, name: string, source: string, length: number): MappedTensor {
  return { ...scope.precise(`${name}.weight`, `${source}.weight`, [length]), edit: plusOne };
}

/** Mixes the streams into a module's input. Unless it is the last, it also weighs the module's output into them. */
function streamMixer(model: Model, scope: Scope, isLast: boolean = false): MappedTensor[] {
  const streams = model.hc_count * model.hidden_size;
  const down = [scope.take("input_mix_weight_down.weight", [model.hc_lowrank, streams])];
  if (!isLast) down.push(scope.take("block_inject_weight.weight", [model.hc_count, streams]));
  return [
    norm(scope, "norm", "hc_norm", streams),
    scope.tensor(isLast ? "down.weight" : "down_inject.weight", "matrix", down),
    scope.matrix("up.weight", "input_mix_weight_up.weight", [streams, model.hc_lowrank]),
  ];
}

function linearAttention(model: Model, layer: Scope): MappedTensor[] {
  const { qkv, gate, beta, alpha, others } = deltaNetParts(model, layer, model.net);
  return [
    layer.tensor("attn_qkv_gate.weight", "matrix", [...qkv, ...gate]),
    layer.tensor("ssm_beta_alpha.weight", "precise", [...beta, ...alpha]),
    ...others,
  ];
}

function indexedAttention(model: Model, layer: Scope): MappedTensor[] {
  const indexer = layer.within("self_attn.indexer", "indexer.");
  const [head, queries] = [model.indexer_head_dim, model.indexer_n_heads * model.indexer_head_dim];
  const both = indexer.take("index_qk_proj.weight", [queries + head, model.hidden_size]);
  return [
    ...attention(model, layer, { queryKeyNorm: "head", isGated: true, normEdit: plusOne }),
    indexer.tensor("q_proj.weight", "matrix", [slice(both, 0, queries)]),
    indexer.tensor("k_proj.weight", "matrix", [slice(both, queries, head)]),
    norm(indexer, "q_norm", "q_layernorm", head),
    norm(indexer, "k_norm", "k_layernorm", head),
  ];
}

function layerTensors(model: Model, layer: Scope, isLinear: boolean): MappedTensor[] {
  return [
    ...streamMixer(model, layer.within("attn_hyper_connection", "hc_attn_")),
    ...(isLinear ? linearAttention(model, layer) : indexedAttention(model, layer)),
    ...streamMixer(model, layer.within("mlp_hyper_connection", "hc_ffn_")),
    ...expertsWithShared(model, layer.within("mlp")),
  ];
}

function mtpTensors(model: Model, mtp: Scope): MappedTensor[] {
  const width = model.hidden_size;
  // llama.cpp has one matrix for both inputs, so each of its rows is a row of the one and then of the other.
  const halves = ["fc_embedding", "fc_hidden"].map((name) => mtp.take(`${name}.weight`, [width, width]));
  const rows = times(width, (row) => halves.map((half) => slice(half, row, 1))).flat();
  return [
    ...layerTensors(model, mtp.within("layers.0"), false),
    mtp.tensor("nextn.eh_proj.weight", "matrix", rows, [2 * width, width]),
    norm(mtp, "nextn.enorm", "pre_fc_norm_embedding", width),
    norm(mtp, "nextn.hnorm", "pre_fc_norm_hidden", model.hc_count * width),
    ...streamMixer(model, mtp.within("hyper_connection_mixer", "nextn.hc_head_"), true),
  ];
}

/** The table of n-grams, the constants of its hash, and the tensors that add its rows to one layer's streams. */
async function ngramTable(model: Model, root: Scope, layer: number): Promise<Network> {
  const [width, streams] = [model.hidden_size, model.hc_count * model.hidden_size];
  const heads = (model.ngram_size - 1) * model.heads_per_ngram;
  const [eos] = [model.eos_token_id ?? []].flat();
  insist(model, model.net.isLinear[layer] === true, "its n-grams in a layer of linear attention");
  insist(model, eos !== undefined && eos >= 0 && eos < model.vocab_size, "an eos_token_id, at which n-grams restart");
  insist(model, (model.ple_embed_dim ?? width) === width, "a ple_embed_dim equal to hidden_size");
  const scope = root.layer(layer).within("ple", "ple_");
  const hash = scope.within("ple_embedding");
  const names = hash.has("ngram_embedding.weight")
    ? ["ngram_embedding.weight"]
    : times(model.split_ngram_parts, (part) => `ngram_embedding.shard_${part}.weight`);
  const parts = names.map((name): RowRun => hash.take(name, [hash.shapeOf(name)?.[0] ?? 0, width / heads]));
  return {
    tensors: [
      scope.matrix("key.weight", "key_proj.weight", [streams, width]),
      scope.matrix("value.weight", "value_proj.weight", [width, width]),
      ...["norm_key", "norm_query", "norm_conv"].map((name) => norm(scope, name, name, streams)),
      scope.precise("conv1d.weight", "conv1d.weight", [streams, model.ple_conv_kernel_size]),
      root.tensor("per_layer_token_embd.weight", "matrix", parts),
    ],
    keys: {
      embedding_length_per_layer_input: meta.u32(width / heads),
      "ple.layers": meta.i32([layer]),
      "ple.ngram_size": meta.u32(model.ngram_size),
      "ple.heads_per_ngram": meta.u32(model.heads_per_ngram),
      "ple.conv_kernel": meta.u32(model.ple_conv_kernel_size),
      "ple.eos_token_id": meta.u32(eos as number),
      "ple.layer_multipliers": meta.u64(await hash.integers("layer_multipliers", model.ngram_size)),
      "ple.head_offsets": meta.u64(await hash.integers("ngram_heads_offsets", heads)),
      "ple.head_vocab_sizes": meta.u64(await hash.integers("ngram_heads_vocab_sizes", heads)),
    },
  };
}

function keysOf(model: Model, hasMtp: boolean): Metadata {
  const isLinear = hasMtp ? [...model.net.isLinear, false] : model.net.isLinear;
  return {
    ...hybridKeys(model, model.net, hasMtp),
    ...mtpKeys(model, hasMtp),
    "hyper_connection.count": meta.u32(model.hc_count),
    "hyper_connection.low_rank": meta.u32(model.hc_lowrank),
    "attention.indexer.head_count": meta.u32(model.indexer_n_heads),
    "attention.indexer.key_length": meta.u32(model.indexer_head_dim),
    "attention.indexer.top_k": meta.u32(model.indexer_budget),
    "attention.compress_ratios": meta.i32(isLinear.map((linear) => (linear ? 0 : model.indexer_compress_ratio))),
  };
}

async function map(config: ModelConfig, root: Scope): Promise<Network> {
  const model: Model = { ...config, ...settingsOf(config, Settings), net: readDeltaNet(config) };
  // MLX's ports of this model disagree on its names, and on whether its norms have had their 1 added.
  if (isConvertedByMlx(model.net, root)) {
    throw cannotImport(
      config.checkpoint,
      `Titan imports ${config.family.title} only as transformers saves it, not from MLX`,
    );
  }
  const [tableLayer, ...moreLayers] = model.ple_layer_ids ?? [];
  insist(model, moreLayers.length === 0, "n-grams in one layer at most");
  insist(model, model.output_gate_type === "sigmoid", "sigmoid as its output_gate_type");
  insist(model, model.norm_topk_prob !== false, "norm_topk_prob");
  const table = tableLayer === undefined ? undefined : await ngramTable(model, root, tableLayer - 1);
  const hasMtp = root.has("mtp.fc_hidden.weight");
  return {
    tensors: [
      ...ends(model, root, streamMixer(model, root.within("model.hyper_connection_mixer", "output_hc_"), true), true),
      ...model.net.isLinear.flatMap((isLinear, layer) => layerTensors(model, root.layer(layer), isLinear)),
      ...(hasMtp ? mtpTensors(model, root.within("mtp", `blk.${model.num_hidden_layers}.`)) : []),
      ...(table?.tensors ?? []),
    ],
    keys: { ...keysOf(model, hasMtp), ...table?.keys },
  };
}

export const QWEN_4_EXP: Family = {
  modelType: "qwen4_exp",
  title: "Qwen3.8-Flash-Next",
  architecture: "qwen4exp",
  defaults: { ropeTheta: 1e4, normEpsilon: 1e-6, ropeShare: 1 },
  map,
};
