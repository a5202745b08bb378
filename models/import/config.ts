import { z } from "zod";
import { TitanError } from "../../core/errors.js";
import { damaged } from "../gguf/faults.js";
import { type Checkpoint, cannotImport, checkShape, missingFile, readJson } from "./checkpoint.js";
import { FAMILIES, type Family } from "./families.js";

const count = (most: number): z.ZodInt => z.int().min(1).max(most);
const Width = count(2 ** 20);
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
  partial_rotary_factor: Positive,
});

const Config = z.object({
  vocab_size: Width,
  hidden_size: Width,
  intermediate_size: Width.nullish(),
  moe_intermediate_size: Width.nullish(),
  shared_expert_intermediate_size: z.int().nonnegative().nullish(),
  num_hidden_layers: count(512),
  num_attention_heads: count(1024),
  num_key_value_heads: count(1024).nullish(),
  head_dim: Width.nullish(),
  num_experts: count(1024).nullish(),
  num_local_experts: count(1024).nullish(),
  num_experts_per_tok: count(1024),
  max_position_embeddings: count(2 ** 31),
  rms_norm_eps: Positive,
  rope_theta: Positive,
  rope_scaling: Rope.nullish(),
  rope_parameters: Rope.nullish(),
  hidden_act: z.string().nullish(),
  norm_topk_prob: z.boolean().nullish(),
  tie_word_embeddings: z.boolean().nullish(),
  clip_qkv: Positive,
  decoder_sparse_step: z.int().nullish(),
  mlp_only_layers: z.array(z.int()).nullish(),
  sliding_window: z.int().nonnegative().nullish(),
  use_sliding_window: z.boolean().nullish(),
  attention_multiplier: Positive,
  embedding_multiplier: Positive,
  residual_multiplier: Positive,
  logits_scaling: Positive,
  bos_token_id: TokenIds,
  eos_token_id: TokenIds,
  quantization: z.object({ mode: z.string().nullish() }).nullish(),
  quantization_config: z.object({ quant_method: z.string().nullish() }).nullish(),
});

/** config.json, with the values that have several spellings or a default worked out. */
export interface ModelConfig extends z.infer<typeof Config> {
  family: Family;
  expertCount: number;
  expertWidth: number;
  kvHeads: number;
  headWidth: number;
  rope: z.infer<typeof Rope> & { kind: string };
}

function mentionsExperts(config: unknown, depth: number = 0): boolean {
  if (typeof config !== "object" || config === null || depth > 3) return false;
  return Object.entries(config).some(
    ([key, value]) => (/expert|moe/i.test(key) && Boolean(value)) || mentionsExperts(value, depth + 1),
  );
}

function familyOf(checkpoint: Checkpoint, config: Record<string, unknown>): Family {
  const type = typeof config.model_type === "string" ? config.model_type : "unknown";
  const family = FAMILIES.find(({ modelType }) => modelType === type);
  if (family) return family;
  const shown = JSON.stringify(type.slice(0, 64));
  if (!/moe/i.test(type) && !mentionsExperts(config)) {
    throw new TitanError("unsupported", `${checkpoint.label} is a dense model (${shown}): it has no routed experts`, {
      hint: "Titan runs Mixture-of-Experts models. Use llama.cpp with a GGUF of this one.",
    });
  }
  const titles = FAMILIES.map(({ title }) => title).join(", ");
  throw cannotImport(checkpoint, `its family is ${shown}, and Titan imports ${titles}`);
}

/** A setting that would make the GGUF compute something other than the checkpoint does. */
function obstacle(config: ModelConfig): string | undefined {
  const { family, rope } = config;
  const method = config.quantization_config?.quant_method;
  const mode = config.quantization?.mode ?? "affine";
  const normalizes = config.norm_topk_prob ?? false;
  if (method && !config.quantization) return `its weights are quantised with ${method}`;
  if (mode !== "affine") return `its weights are in MLX's ${mode} mode, and Titan imports the affine one`;
  if (!["silu", "swish"].includes(config.hidden_act ?? "silu")) return `hidden_act is ${config.hidden_act}, not silu`;
  if (family.normalizesTopK === !normalizes) {
    return `norm_topk_prob is ${normalizes}, and llama.cpp runs ${family.title} only with ${!normalizes}`;
  }
  if (family.hasSquareAttention && config.num_attention_heads * config.headWidth !== config.hidden_size) {
    return `llama.cpp runs ${family.title} only with heads that add up to hidden_size`;
  }
  if (family.queryKeyNorm === "row" && config.kvHeads !== config.num_attention_heads) {
    return `llama.cpp runs ${family.title} only with as many key-value heads as query heads`;
  }
  if (config.clip_qkv) return "it sets clip_qkv";
  if (config.mlp_only_layers?.length || (config.decoder_sparse_step ?? 1) !== 1) return "some of its layers are dense";
  if (!["default", "linear", "yarn"].includes(rope.kind)) return `its RoPE scaling is ${rope.kind}`;
  const tuned = rope.attention_factor || rope.mscale || (rope.beta_fast ?? 32) !== 32 || (rope.beta_slow ?? 1) !== 1;
  if (tuned || (rope.partial_rotary_factor ?? 1) !== 1) return "it changes RoPE's constants";
  return undefined;
}

/** Reads config.json, and refuses a model that Titan cannot convert faithfully. */
export async function readConfig(checkpoint: Checkpoint): Promise<ModelConfig> {
  const json = await readJson(checkpoint, "config.json", z.record(z.string(), z.unknown()));
  if (!json) throw missingFile(checkpoint, "config.json");
  const family = familyOf(checkpoint, json);
  const path = `${checkpoint.label}/config.json`;
  const stated = checkShape(path, json, Config);
  const expertCount = stated.num_experts ?? stated.num_local_experts;
  const expertWidth = stated.moe_intermediate_size ?? stated.intermediate_size;
  if (!expertCount || !expertWidth) throw damaged(path, "it lacks the number or the size of the experts");
  if (stated.num_experts_per_tok > expertCount) {
    throw damaged(path, `num_experts_per_tok is ${stated.num_experts_per_tok}, of ${expertCount} experts`);
  }
  const rope = { ...stated.rope_parameters, ...stated.rope_scaling };
  const config: ModelConfig = {
    ...stated,
    family,
    expertCount,
    expertWidth,
    kvHeads: stated.num_key_value_heads ?? stated.num_attention_heads,
    headWidth: stated.head_dim ?? stated.hidden_size / stated.num_attention_heads,
    rope: { ...rope, kind: rope.rope_type ?? rope.type ?? "default" },
  };
  if (config.headWidth % 2 !== 0 || stated.num_attention_heads % config.kvHeads !== 0) {
    throw damaged(path, "its numbers of heads do not fit each other or hidden_size");
  }
  const reason = obstacle(config);
  if (reason) throw cannotImport(checkpoint, reason);
  return config;
}
