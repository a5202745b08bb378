import { z } from "zod";
import { damaged } from "../gguf/faults.js";
import { type Checkpoint, cannotImport, checkShape, missingFile, readJson } from "./checkpoint.js";
import type { Family } from "./family.js";

export const count = (most: number): z.ZodInt => z.int().min(1).max(most);
export const Width = count(2 ** 20);
export const Heads = count(1024);
const Positive = z.number().positive().nullish();

export const TokenIds = z.union([z.int(), z.array(z.int())]).nullish();

const Rope = z.object({
  type: z.string().nullish(),
  rope_type: z.string().nullish(),
  rope_theta: Positive,
  factor: Positive,
  original_max_position_embeddings: count(2 ** 31).nullish(),
  attention_factor: Positive,
  beta_fast: Positive,
  beta_slow: Positive,
  mscale: Positive,
  low_freq_factor: Positive,
  high_freq_factor: Positive,
  partial_rotary_factor: z.number().positive().max(1).nullish(),
  mrope_section: z.array(z.int().min(0).max(1024)).max(4).nullish(),
});

/** The settings that several families have. Each family reads its own with `settingsOf`. */
const Config = z.object({
  vocab_size: Width,
  hidden_size: Width,
  intermediate_size: Width.nullish(),
  moe_intermediate_size: Width.nullish(),
  shared_expert_intermediate_size: Width.or(z.literal(0)).nullish(),
  num_hidden_layers: count(511),
  num_attention_heads: Heads,
  num_key_value_heads: Heads.nullish(),
  head_dim: Width.or(z.literal(0)).nullish(),
  layer_types: z.array(z.string()).nullish(),
  num_experts: count(1024).nullish(),
  num_local_experts: count(1024).nullish(),
  n_routed_experts: count(1024).nullish(),
  num_experts_per_tok: count(1024).nullish(),
  max_position_embeddings: count(2 ** 31),
  rms_norm_eps: Positive,
  rope_theta: Positive,
  partial_rotary_factor: Rope.shape.partial_rotary_factor,
  rope_scaling: Rope.nullish(),
  rope_parameters: Rope.nullish(),
  hidden_act: z.string().nullish(),
  norm_topk_prob: z.boolean().nullish(),
  tie_word_embeddings: z.boolean().nullish(),
  clip_qkv: Positive,
  decoder_sparse_step: z.int().nullish(),
  mlp_only_layers: z.array(z.int()).nullish(),
  sliding_window: z
    .int()
    .min(0)
    .max(2 ** 31)
    .nullish(),
  use_sliding_window: z.boolean().nullish(),
  bos_token_id: TokenIds,
  eos_token_id: TokenIds,
  quantization: z.object({ mode: z.string().nullish() }).nullish(),
  quantization_config: z
    .object({ quant_method: z.string().nullish(), weight_block_size: z.tuple([Width, Width]).nullish() })
    .nullish(),
});

export type ConfigJson = Record<string, unknown>;

/** config.json, with the values that have several spellings or a default worked out. */
export interface ModelConfig extends z.infer<typeof Config> {
  checkpoint: Checkpoint;
  json: ConfigJson;
  family: Family;
  /** The experts' two counts are 0 in a dense model, and this width is that of its one feed-forward network. */
  expertWidth: number;
  expertCount: number;
  expertsUsed: number;
  kvHeads: number;
  headWidth: number;
  /** `share` is the part of each head that is rotated. */
  rope: z.infer<typeof Rope> & { kind: string; base: number; share: number };
}

const pathOf = ({ label }: Checkpoint): string => `${label}/config.json`;

/** A model that also reads images keeps its language model's settings under `text_config`. These come to the top. */
export async function readConfigJson(checkpoint: Checkpoint): Promise<ConfigJson> {
  const schema = z.looseObject({ text_config: z.record(z.string(), z.unknown()).nullish() });
  const json = await readJson(checkpoint, "config.json", schema);
  if (!json) throw missingFile(checkpoint, "config.json");
  return { ...json, ...json.text_config, model_type: json.model_type };
}

export function settingsOf<T>({ checkpoint, json }: ModelConfig, schema: z.ZodType<T>): T {
  return checkShape(pathOf(checkpoint), json, schema);
}

/** Refuses a model whose setting differs from the one that llama.cpp's graph for its family takes for granted. */
export function insist({ checkpoint, family }: ModelConfig, holds: boolean, what: string): void {
  if (!holds) throw cannotImport(checkpoint, `llama.cpp runs ${family.title} only with ${what}`);
}

/** A setting that would make the GGUF of any family compute something other than the checkpoint does. */
function obstacle(config: ModelConfig): string | undefined {
  const { family, rope } = config;
  const method = config.quantization_config?.quant_method;
  const mode = config.quantization?.mode ?? "affine";
  if (method && !config.quantization && !["fp8", "mxfp4"].includes(method)) {
    return `its weights are quantised with ${method}`;
  }
  if (!["affine", "mxfp4", "mxfp8"].includes(mode)) {
    return `its weights are in MLX's ${mode} mode, and Titan imports affine, mxfp4 and mxfp8`;
  }
  if (!["silu", "swish"].includes(config.hidden_act ?? "silu")) return `hidden_act is ${config.hidden_act}, not silu`;
  if (config.clip_qkv) return "it sets clip_qkv";
  if (config.mlp_only_layers?.length || (config.decoder_sparse_step ?? 1) !== 1) return "some of its layers are dense";
  const scalings = ["default", "linear", "yarn", ...(family.architecture === "llama" ? ["llama3"] : [])];
  if (!scalings.includes(rope.kind)) return `its RoPE scaling is ${rope.kind}`;
  const tuned = rope.attention_factor || rope.mscale || (rope.beta_fast ?? 32) !== 32 || (rope.beta_slow ?? 1) !== 1;
  if (tuned || (rope.share !== 1 && !family.defaults.ropeShare)) return "it changes RoPE's constants";
  return undefined;
}

/** Checks the shared settings, and refuses a model that Titan cannot convert faithfully. */
export function parseConfig(checkpoint: Checkpoint, json: ConfigJson, family: Family): ModelConfig {
  const path = pathOf(checkpoint);
  const stated = checkShape(path, json, Config);
  const expertWidth = stated.moe_intermediate_size ?? stated.intermediate_size;
  const expertCount = family.isDense ? 0 : (stated.num_experts ?? stated.num_local_experts ?? stated.n_routed_experts);
  const expertsUsed = family.isDense ? 0 : stated.num_experts_per_tok;
  if (!expertWidth) throw damaged(path, "it lacks intermediate_size");
  if (expertCount == null || expertsUsed == null)
    throw damaged(path, "it lacks the number of experts, or of those used");
  if (expertsUsed > expertCount)
    throw damaged(path, `num_experts_per_tok is ${expertsUsed}, of ${expertCount} experts`);
  const rope = { ...stated.rope_parameters, ...stated.rope_scaling };
  const config: ModelConfig = {
    ...stated,
    checkpoint,
    json,
    family,
    expertWidth,
    expertCount,
    expertsUsed,
    kvHeads: stated.num_key_value_heads ?? stated.num_attention_heads,
    headWidth: stated.head_dim || stated.hidden_size / stated.num_attention_heads,
    rope: {
      ...rope,
      kind: rope.rope_type ?? rope.type ?? "default",
      base: rope.rope_theta ?? stated.rope_theta ?? family.defaults.ropeTheta,
      share: rope.partial_rotary_factor ?? stated.partial_rotary_factor ?? family.defaults.ropeShare ?? 1,
    },
  };
  if (config.headWidth % 2 !== 0 || stated.num_attention_heads % config.kvHeads !== 0) {
    throw damaged(path, "its numbers of heads do not fit each other or hidden_size");
  }
  const reason = obstacle(config);
  if (reason) throw cannotImport(checkpoint, reason);
  return config;
}

/** Whether each layer is of `type`. Where config.json lists no types, `usually` says. */
export function layersOfType(config: ModelConfig, type: string, usually: (layer: number) => boolean): boolean[] {
  const { layer_types: types, num_hidden_layers: length } = config;
  if (!types) return Array.from({ length }, (_, layer) => usually(layer));
  if (types.length === length) return types.map((stated) => stated === type);
  throw damaged(pathOf(config.checkpoint), `layer_types has ${types.length} entries, for ${length} layers`);
}
