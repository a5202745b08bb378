import type { ModelConfig } from "../config.js";
import type { Family, Network } from "../family.js";
import { mtpKeys } from "../hyperparameters.js";
import type { MappedTensor, Scope } from "../mapping.js";
import { type DeltaNet, deltaNetParts, hybridKeys, isConvertedByMlx, plusOne, readDeltaNet } from "./delta-net.js";
import { attention, ends, expertsWithShared } from "./modules.js";

function linearAttention(config: ModelConfig, layer: Scope, net: DeltaNet): MappedTensor[] {
  const { qkv, gate, beta, alpha, others } = deltaNetParts(config, layer, net);
  return [
    layer.tensor("attn_qkv.weight", "matrix", qkv),
    layer.tensor("attn_gate.weight", "matrix", gate),
    layer.tensor("ssm_beta.weight", "precise", beta),
    layer.tensor("ssm_alpha.weight", "precise", alpha),
    ...others,
  ];
}

function map(config: ModelConfig, root: Scope): Network {
  const width = config.hidden_size;
  const net = readDeltaNet(config);
  // MLX's converters have added the 1 already.
  const normEdit = isConvertedByMlx(net, root) ? undefined : plusOne;
  const norm = (scope: Scope, name: string, source: string): MappedTensor => ({
    ...scope.precise(`${name}.weight`, `${source}.weight`, [width]),
    edit: normEdit,
  });
  const layerTensors = (layer: Scope, isLinear: boolean): MappedTensor[] => [
    norm(layer, "attn_norm", "input_layernorm"),
    ...(isLinear
      ? linearAttention(config, layer, net)
      : attention(config, layer, { queryKeyNorm: "head", isGated: true, normEdit })),
    norm(layer, "post_attention_norm", "post_attention_layernorm"),
    ...expertsWithShared(config, layer.within("mlp")),
  ];
  const mtpTensors = (mtp: Scope): MappedTensor[] => [
    ...layerTensors(mtp.within("layers.0"), false),
    mtp.matrix("nextn.eh_proj.weight", "fc.weight", [width, 2 * width]),
    norm(mtp, "nextn.enorm", "pre_fc_norm_embedding"),
    norm(mtp, "nextn.hnorm", "pre_fc_norm_hidden"),
    norm(mtp, "nextn.shared_head_norm", "norm"),
  ];
  // config.json still counts the MTP layer in checkpoints that were saved without it.
  const hasMtp = root.has("mtp.fc.weight");
  return {
    tensors: [
      ...ends(config, root, [norm(root, "output_norm", "model.norm")], true),
      ...net.isLinear.flatMap((isLinear, layer) => layerTensors(root.layer(layer), isLinear)),
      ...(hasMtp ? mtpTensors(root.within("mtp", `blk.${config.num_hidden_layers}.`)) : []),
    ],
    keys: { ...hybridKeys(config, net, hasMtp), ...mtpKeys(config, hasMtp) },
  };
}

export const QWEN_35_MOE: Family = {
  modelType: "qwen3_5_moe",
  title: "Qwen3.5-MoE",
  architecture: "qwen35moe",
  defaults: { ropeTheta: 1e4, normEpsilon: 1e-6, ropeShare: 0.25 },
  map,
};
