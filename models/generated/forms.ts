import { meta } from "../gguf/metadata.js";
import {
  attention,
  deltaNet,
  feedForward,
  gatedAttention,
  headNorms,
  LATENT,
  latentAttention,
  MAMBA,
  type Matrix,
  mamba,
  norms,
  type Piece,
  routed,
  type Shape,
  selectionBias,
  shared,
  shortConvolution,
} from "./block-pieces.js";

import type { ShortKeys } from "./random-model.js";

export interface FormRecipe {
  /** The form's name, unless given. */
  architecture?: string;
  keys?(shape: Shape): ShortKeys;
  block(shape: Shape, layer: number): Piece[];
  /** As many key heads as query heads. */
  fullHeads?: boolean;
  outputNorm?: string;
}

const SIGMOID = 2;
/** In Qwen3.5, the last of every so many layers has attention, and the others are recurrent. */
const ATTENTION_INTERVAL = 4;
const perLayer = ({ layers }: Shape, value: (layer: number) => number): number[] =>
  Array.from({ length: layers }, (_, layer) => value(layer));
const trunk = (s: Shape): Piece[] => [attention(s), norms(s, "ffn_norm")];
const qwen3 = (s: Shape): Piece[] => [...trunk(s), headNorms(s), routed(s)];

const deepseekRouting = {
  leading_dense_block_count: 1,
  expert_shared_count: 1,
  expert_gating_func: SIGMOID,
  expert_weights_norm: meta.bool(true),
  expert_weights_scale: meta.f32(1.5),
};
const deepseekFfn = (s: Shape, layer: number, matrices?: Matrix[]): Piece[] =>
  layer === 0 ? [feedForward(s)] : [routed(s, matrices), shared(s), selectionBias(s)];

const deepseek2 = (matrices?: Matrix[]): FormRecipe => ({
  architecture: "deepseek2",
  keys: (s) => ({
    ...deepseekRouting,
    "attention.head_count_kv": 1,
    "attention.q_lora_rank": 0,
    "attention.kv_lora_rank": LATENT.rank,
    "attention.key_length": LATENT.rank + LATENT.rope,
    "attention.value_length": LATENT.rank,
    "attention.key_length_mla": s.headLength,
    "attention.value_length_mla": s.headLength,
    "rope.dimension_count": LATENT.rope,
  }),
  block: (s, layer) => [latentAttention(s), norms(s, "ffn_norm"), ...deepseekFfn(s, layer, matrices)],
});

/** Each form gives the metadata beyond the common keys, and the pieces of each block, for a shape `s`. */
export const FORM_TABLE = {
  olmoe: {
    fullHeads: true,
    block: (s) => [...trunk(s), norms(s, "attn_q_norm", "attn_k_norm"), routed(s)],
  },
  qwen3moe: { block: qwen3 },
  granitemoe: {
    keys: () => ({ logit_scale: meta.f32(1.25), residual_scale: meta.f32(0.75), embedding_scale: meta.f32(1.5) }),
    block: (s) => [...trunk(s), routed(s)],
  },
  "gpt-oss": {
    keys: () => ({ "attention.sliding_window": 128 }),
    block: (s) => [
      attention(s),
      norms(s, "post_attention_norm", "attn_output.bias"),
      routed(s),
      {
        attn_sinks: [s.heads],
        "ffn_gate_inp.bias": [s.experts],
        "ffn_gate_exps.bias": [s.hidden, s.experts],
        "ffn_up_exps.bias": [s.hidden, s.experts],
        "ffn_down_exps.bias": [s.width, s.experts],
      },
    ],
  },
  deepseek2: deepseek2(),
  glm4moe: {
    keys: () => deepseekRouting,
    block: (s, layer) => [attention(s), norms(s, "post_attention_norm"), ...deepseekFfn(s, layer)],
  },
  llama4: {
    keys: () => ({ interleave_moe_layer_step: 2 }),
    block: (s, layer) => [...trunk(s), ...(layer % 2 ? [routed(s), shared(s)] : [feedForward(s)])],
  },
  "merged-gate-up": deepseek2(["gate_up", "down"]),
  // A Mamba layer, then experts and attention in turn.
  "no-gate": {
    architecture: "nemotron_h_moe",
    keys: (s) => ({
      ...deepseekRouting,
      feed_forward_length: perLayer(s, (layer) => (layer % 2 ? s.hidden : 0)),
      expert_shared_feed_forward_length: s.hidden,
      "attention.head_count_kv": perLayer(s, (layer) => (layer > 0 && layer % 2 === 0 ? s.kvHeads : 0)),
      "attention.layer_norm_epsilon": meta.f32(1e-5),
      "ssm.conv_kernel": MAMBA.kernel,
      "ssm.inner_size": s.width,
      "ssm.state_size": MAMBA.state,
      "ssm.time_step_rank": MAMBA.heads,
      "ssm.group_count": 1,
    }),
    block: (s, layer) =>
      layer % 2
        ? [norms(s, "attn_norm"), routed(s, ["up", "down"]), shared(s, ["up", "down"]), selectionBias(s)]
        : [layer === 0 ? mamba(s) : attention(s)],
  },
  "expert-scales": {
    architecture: "qwen3moe",
    block: (s) => [...qwen3(s), ...["gate", "up", "down"].map((name) => ({ [`ffn_${name}_exps.scale`]: [s.experts] }))],
  },
  // The limit is low enough to bite, differs by layer, and is off in the first.
  "clamped-swiglu": {
    architecture: "step35",
    keys: (s) => ({
      "attention.sliding_window": 128,
      "attention.sliding_window_pattern": perLayer(s, (layer) => layer % 2),
      swiglu_clamp_exp: meta.f32(perLayer(s, (layer) => layer / 2)),
    }),
    block: (s) => [...qwen3(s), selectionBias(s)],
  },
  geglu: {
    architecture: "grok",
    keys: () => ({ embedding_scale: meta.f32(1), logit_scale: meta.f32(1) }),
    block: (s) => [...trunk(s), norms(s, "attn_output_norm", "layer_output_norm"), routed(s)],
  },
  reglu: {
    architecture: "smallthinker",
    keys: () => ({ expert_gating_func: SIGMOID }),
    block: (s) => [...trunk(s), routed(s)],
  },
  lfm2moe: {
    outputNorm: "token_embd_norm",
    keys: (s) => ({
      leading_dense_block_count: 1,
      expert_gating_func: SIGMOID,
      "shortconv.l_cache": 3,
      "attention.head_count_kv": perLayer(s, (layer) => (layer % 2 ? s.kvHeads : 0)),
    }),
    block: (s, layer) => [
      ...(layer % 2 ? [attention(s), headNorms(s)] : [shortConvolution(s)]),
      norms(s, "ffn_norm"),
      ...(layer === 0 ? [feedForward(s)] : [routed(s), selectionBias(s)]),
    ],
  },
  qwen35moe: {
    keys: (s) => ({
      full_attention_interval: ATTENTION_INTERVAL,
      expert_shared_feed_forward_length: s.hidden,
      "rope.dimension_count": s.headLength / 4,
      "rope.dimension_sections": meta.i32([11, 11, 10, 0].map((pairs) => Math.ceil((pairs * s.headLength) / 256))),
      "ssm.conv_kernel": MAMBA.kernel,
      "ssm.inner_size": s.heads * s.headLength,
      "ssm.state_size": s.headLength / 2,
      "ssm.time_step_rank": 2 * s.heads,
      "ssm.group_count": s.heads,
    }),
    block: (s, layer) => [
      (layer + 1) % ATTENTION_INTERVAL ? deltaNet(s) : gatedAttention(s),
      norms(s, "post_attention_norm", "ffn_gate_inp_shexp"),
      routed(s),
      shared(s),
    ],
  },
  dense: {
    architecture: "llama",
    keys: () => ({ expert_count: undefined, expert_used_count: undefined, expert_feed_forward_length: undefined }),
    block: (s) => [...trunk(s), feedForward(s)],
  },
} satisfies Record<string, FormRecipe>;
