import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fixture, readJson, writeSafetensors } from "./checkpoints.js";

const like = (name, sizes) => ({ like: name, config: { ...readJson(fixture(name, "config.json")), ...sizes } });

/** The sizes of OLMoE-1B-7B and Qwen3-30B-A3B. */
export const OLMOE_7B = like("olmoe-mlx-4bit", {
  vocab_size: 50_304,
  hidden_size: 2048,
  intermediate_size: 1024,
  num_hidden_layers: 16,
  num_attention_heads: 16,
  num_key_value_heads: 16,
  num_experts: 64,
  num_experts_per_tok: 8,
});
export const QWEN3_30B = like("qwen3-moe-mlx-4bit", {
  vocab_size: 151_936,
  hidden_size: 2048,
  intermediate_size: 6144,
  moe_intermediate_size: 768,
  num_hidden_layers: 48,
  num_attention_heads: 32,
  num_key_value_heads: 4,
  head_dim: 128,
  num_experts: 128,
  num_experts_per_tok: 8,
});

/** Each module's shape, as mlx-lm stacks the experts or as transformers saves them one by one. */
function modulesOf(config, isStacked) {
  const { hidden_size: width, num_experts: experts } = config;
  const hidden = config.moe_intermediate_size ?? config.intermediate_size;
  const head = config.head_dim ?? width / config.num_attention_heads;
  const [queries, keys] = [config.num_attention_heads * head, config.num_key_value_heads * head];
  const block = {
    input_layernorm: [width],
    post_attention_layernorm: [width],
    "self_attn.q_proj": [queries, width],
    "self_attn.k_proj": [keys, width],
    "self_attn.v_proj": [keys, width],
    "self_attn.o_proj": [width, queries],
    "self_attn.q_norm": [config.model_type === "olmoe" ? queries : head],
    "self_attn.k_norm": [config.model_type === "olmoe" ? keys : head],
    "mlp.gate": [experts, width],
  };
  for (const [name, shape] of Object.entries({ gate: [hidden, width], up: [hidden, width], down: [width, hidden] })) {
    if (isStacked) block[`mlp.switch_mlp.${name}_proj`] = [experts, ...shape];
    else for (let expert = 0; expert < experts; expert++) block[`mlp.experts.${expert}.${name}_proj`] = shape;
  }
  const words = [config.vocab_size, width];
  const modules = { "model.embed_tokens": words, "model.norm": [width], lm_head: words };
  for (let layer = 0; layer < config.num_hidden_layers; layer++) {
    for (const [name, shape] of Object.entries(block)) modules[`model.layers.${layer}.${name}`] = shape;
  }
  return modules;
}

/** The tiny tokenizer, with made-up tokens and merges up to the size of the vocabulary. */
function grownTokenizer(name, size) {
  const tokenizer = readJson(fixture(name, "tokenizer.json"));
  for (let id = tokenizer.added_tokens.at(-1).id + 1; id < size; id++) {
    tokenizer.model.vocab[`Ġword${id}`] = id;
    tokenizer.model.merges.push(["Ġword", String(id)]);
  }
  return tokenizer;
}

/** Writes a checkpoint of a published model's size whose weights are zeros that take no disk. Returns their bytes. */
export function writeFullSize(
  folder,
  model,
  { mlx = true, bits: usualBits = 4, layers = model.config.num_hidden_layers } = {},
) {
  const config = { ...model.config, num_hidden_layers: layers };
  if (!mlx) Object.assign(config, { quantization: undefined, quantization_config: undefined });
  const header = {};
  let bytes = 0;
  const add = (name, dtype, shape) => {
    const start = bytes;
    bytes += shape.reduce((product, length) => product * length, dtype === "U32" ? 4 : 2);
    header[name] = { dtype, shape, data_offsets: [start, bytes] };
  };
  for (const [name, shape] of Object.entries<number[]>(modulesOf(config, mlx))) {
    if (!mlx || shape.length === 1) {
      add(`${name}.weight`, "BF16", shape);
      continue;
    }
    const bits = config.model_type === "qwen3_moe" && name.endsWith(".gate") ? 8 : usualBits;
    add(`${name}.weight`, "U32", shape.with(-1, (shape.at(-1) * bits) / 32));
    for (const part of ["scales", "biases"]) add(`${name}.${part}`, "BF16", shape.with(-1, shape.at(-1) / 64));
  }
  mkdirSync(folder, { recursive: true });
  writeSafetensors(join(folder, "model.safetensors"), header, bytes);
  writeFileSync(join(folder, "config.json"), JSON.stringify(config));
  writeFileSync(join(folder, "tokenizer.json"), JSON.stringify(grownTokenizer(model.like, config.vocab_size), null, 2));
  return bytes;
}
