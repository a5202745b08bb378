// Qwen's linear attention, the gated delta net, which most layers have since Qwen3.5.
import { z } from "zod";
import { type Metadata, meta } from "../../gguf/metadata.js";
import { count, Heads, insist, layersOfType, type ModelConfig, settingsOf, Width } from "../config.js";
import { type Edit, type MappedTensor, type RowRun, type Scope, slice, times } from "../mapping.js";
import { decayRates } from "./modules.js";

const Settings = z.object({
  linear_conv_kernel_dim: z.int().min(2).max(64).default(4),
  linear_key_head_dim: Width.default(128),
  linear_value_head_dim: Width.default(128),
  linear_num_key_heads: Heads.default(16),
  linear_num_value_heads: Heads.default(32),
  full_attention_interval: count(512).default(4),
});

export interface DeltaNet {
  /** Whether each layer has one, in place of attention. */
  isLinear: boolean[];
  kernel: number;
  headWidth: number;
  keyHeads: number;
  valueHeads: number;
}

/** These models store their norms' weights less 1. */
export const plusOne: Edit = (weights) => weights.map((weight) => weight + 1);

export function readDeltaNet(config: ModelConfig): DeltaNet {
  const stated = settingsOf(config, Settings);
  const { linear_num_key_heads: keyHeads, linear_num_value_heads: valueHeads, linear_key_head_dim: headWidth } = stated;
  insist(config, headWidth === stated.linear_value_head_dim, "linear_key_head_dim equal to linear_value_head_dim");
  insist(config, valueHeads % keyHeads === 0, "the same number of linear value heads for each key head");
  const isLinear = layersOfType(
    config,
    "linear_attention",
    (layer) => (layer + 1) % stated.full_attention_interval > 0,
  );
  return { isLinear, kernel: stated.linear_conv_kernel_dim, headWidth, keyHeads, valueHeads };
}

/** mlx-lm and mlx-vlm move the kernel's axis when they convert a model, and know their own checkpoints by that. */
export function isConvertedByMlx({ isLinear }: DeltaNet, root: Scope): boolean {
  return root.layer(isLinear.indexOf(true)).shapeOf("linear_attn.conv1d.weight")?.at(-1) === 1;
}

export function hybridKeys(config: ModelConfig, net: DeltaNet, hasMtp: boolean): Metadata {
  const sections = config.rope.mrope_section ?? [11, 11, 10];
  return {
    expert_shared_feed_forward_length: meta.u32(config.shared_expert_intermediate_size ?? 0),
    "rope.dimension_sections": meta.i32(times(4, (axis) => sections[axis] ?? 0)),
    "attention.recurrent_layers": meta.bool(hasMtp ? [...net.isLinear, false] : net.isLinear),
    "ssm.conv_kernel": meta.u32(net.kernel),
    "ssm.state_size": meta.u32(net.headWidth),
    "ssm.group_count": meta.u32(net.keyHeads),
    "ssm.time_step_rank": meta.u32(net.valueHeads),
    "ssm.inner_size": meta.u32(net.valueHeads * net.headWidth),
  };
}

/** The rows of the four projections of a layer's input, which the families name in their own ways, and the rest. */
type DeltaNetParts = Record<"qkv" | "gate" | "beta" | "alpha", RowRun[]> & { others: MappedTensor[] };

export function deltaNetParts(config: ModelConfig, layer: Scope, net: DeltaNet): DeltaNetParts {
  const { kernel, headWidth, keyHeads, valueHeads } = net;
  const scope = layer.within("linear_attn");
  const [width, queriesAndKeys, values] = [config.hidden_size, 2 * keyHeads * headWidth, valueHeads * headWidth];
  // A checkpoint keeps the value heads of one key head together. llama.cpp goes round the key heads.
  const order = times(valueHeads, (head) => (head % keyHeads) * (valueHeads / keyHeads) + Math.floor(head / keyHeads));
  const byValueHead = (name: string, rowsBefore: number, headRows: number, columns: number): RowRun[] => {
    const all = scope.take(`${name}.weight`, [rowsBefore + valueHeads * headRows, columns]);
    return [slice(all, 0, rowsBefore), ...order.map((head) => slice(all, rowsBefore + head * headRows, headRows))];
  };
  return {
    qkv: byValueHead("in_proj_qkv", queriesAndKeys, headWidth, width),
    gate: byValueHead("in_proj_z", 0, headWidth, width),
    beta: byValueHead("in_proj_b", 0, 1, width),
    alpha: byValueHead("in_proj_a", 0, 1, width),
    others: [
      scope.tensor("ssm_conv1d.weight", "precise", byValueHead("conv1d", queriesAndKeys, headWidth, kernel)),
      { ...scope.precise("ssm_dt.bias", "dt_bias", [valueHeads]), columnOrder: order },
      { ...decayRates(scope, ["A_log"], valueHeads), columnOrder: order },
      scope.precise("ssm_norm.weight", "norm.weight", [headWidth]),
      { ...scope.matrix("ssm_out.weight", "out_proj.weight", [width, values]), columnOrder: order },
    ],
  };
}
