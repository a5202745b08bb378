// Pieces of a transformer block. Each maps tensor names, without `blk.N.` and with `.weight` implied, to shapes.

/** A model's sizes. `k` experts are used for each token, and `hidden` is the width inside an expert. */
export type Shape = Record<
  "layers" | "experts" | "k" | "width" | "hidden" | "heads" | "kvHeads" | "headLength" | "vocabulary" | "context",
  number
>;

export type Piece = Record<string, number[]>;
export type Matrix = "gate" | "up" | "gate_up" | "down";

export const norms = ({ width }: Shape, ...names: string[]): Piece =>
  Object.fromEntries(names.map((name) => [name, [width]]));

export const attention = ({ width, heads, kvHeads, headLength }: Shape): Piece => ({
  attn_norm: [width],
  attn_q: [width, heads * headLength],
  attn_k: [width, kvHeads * headLength],
  attn_v: [width, kvHeads * headLength],
  attn_output: [heads * headLength, width],
});

export const headNorms = ({ headLength }: Shape): Piece => ({ attn_q_norm: [headLength], attn_k_norm: [headLength] });

export const LATENT = { rank: 64, rope: 32 };

export const latentAttention = ({ width, heads, headLength }: Shape): Piece => ({
  attn_norm: [width],
  attn_q: [width, heads * headLength],
  attn_kv_a_mqa: [width, LATENT.rank + LATENT.rope],
  attn_kv_a_norm: [LATENT.rank],
  attn_k_b: [headLength - LATENT.rope, LATENT.rank, heads],
  attn_v_b: [LATENT.rank, headLength, heads],
  attn_output: [heads * headLength, width],
});

export const shortConvolution = ({ width }: Shape): Piece => ({
  attn_norm: [width],
  "shortconv.conv": [3, width],
  "shortconv.in_proj": [width, 3 * width],
  "shortconv.out_proj": [width, width],
});

export const MAMBA = { kernel: 4, state: 16, heads: 4 };

export const mamba = ({ width }: Shape): Piece => ({
  attn_norm: [width],
  ssm_in: [width, 2 * width + 2 * MAMBA.state + MAMBA.heads],
  ssm_conv1d: [MAMBA.kernel, width + 2 * MAMBA.state],
  "ssm_conv1d.bias": [width + 2 * MAMBA.state],
  "ssm_dt.bias": [MAMBA.heads],
  ssm_a: [1, MAMBA.heads],
  ssm_d: [1, MAMBA.heads],
  ssm_norm: [width],
  ssm_out: [width, width],
});

/** Qwen3.5's recurrent layer. It has twice as many heads for values as for keys, each of half an attention head. */
export function deltaNet({ width, heads, headLength }: Shape): Piece {
  const [values, valueHeads] = [heads * headLength, 2 * heads];
  return {
    attn_norm: [width],
    attn_qkv: [width, 2 * values],
    attn_gate: [width, values],
    ssm_conv1d: [MAMBA.kernel, 2 * values],
    "ssm_dt.bias": [valueHeads],
    ssm_a: [valueHeads],
    ssm_alpha: [width, valueHeads],
    ssm_beta: [width, valueHeads],
    ssm_norm: [headLength / 2],
    ssm_out: [values, width],
  };
}

/** The queries' matrix also gives a gate for each head's output. */
export const gatedAttention = (s: Shape): Piece => ({
  ...attention(s),
  ...headNorms(s),
  attn_q: [s.width, 2 * s.heads * s.headLength],
});

export function feedForward({ width, hidden }: Shape, suffix = "", matrices: Matrix[] = ["gate", "up", "down"]): Piece {
  const shapes = { gate: [width, hidden], up: [width, hidden], gate_up: [width, 2 * hidden], down: [hidden, width] };
  return Object.fromEntries(matrices.map((matrix) => [`ffn_${matrix}${suffix}`, shapes[matrix]]));
}

export function routed(shape: Shape, matrices?: Matrix[]): Piece {
  const one = Object.entries(feedForward(shape, "_exps", matrices));
  const stacked = one.map(([name, matrix]) => [name, [...matrix, shape.experts]]);
  return { ffn_gate_inp: [shape.width, shape.experts], ...Object.fromEntries(stacked) };
}

export const shared = (shape: Shape, matrices?: Matrix[]): Piece => feedForward(shape, "_shexp", matrices);

export const selectionBias = ({ experts }: Shape): Piece => ({ "exp_probs_b.bias": [experts] });
