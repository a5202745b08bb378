import { z } from "zod";
import { meta } from "../../gguf/metadata.js";
import { insist, layersOfType, type ModelConfig, settingsOf } from "../config.js";
import type { Family, Network } from "../family.js";
import { asColumn, type MappedTensor, type RowRun, type Scope, slice, times, transposing } from "../mapping.js";
import { attention, ends, outputNorm, router } from "./modules.js";

const Settings = z.object({ swiglu_limit: z.number().default(7), swiglu_alpha: z.number().default(1.702) });

/**
 * One projection of all the experts, and its biases. mlx-lm stores them as llama.cpp does. transformers alternates the
 * outputs of gate and up in one tensor, and unless that is in MXFP4 it has a column for each output, not a row.
 */
function projectionOf(config: ModelConfig, scope: Scope, projection: string): MappedTensor[] {
  const { expertCount, expertWidth, hidden_size: width } = config;
  const [rows, columns] = projection === "down" ? [width, expertWidth] : [expertWidth, width];
  const name = `ffn_${projection}_exps`;
  const weights = (runs: RowRun[]): MappedTensor =>
    scope.tensor(`${name}.weight`, "matrix", runs, [columns, rows, expertCount]);
  const biases = (run: RowRun): MappedTensor => scope.tensor(`${name}.bias`, "precise", [run], [rows, expertCount]);
  if (scope.has(`${projection}_proj.weight`)) {
    return [
      weights([scope.take(`${projection}_proj.weight`, [expertCount, rows, columns])]),
      biases(scope.take(`${projection}_proj.bias`, [expertCount, rows])),
    ];
  }
  const [source, stride] = projection === "down" ? ["down_proj", 1] : ["gate_up_proj", 2];
  const firstRow = projection === "up" ? 1 : 0;
  const ownRows = ({ weight }: RowRun): RowRun => ({ weight, firstRow, rows: expertCount * rows, stride });
  const bias = biases(ownRows(asColumn(scope.take(`${source}_bias`, [expertCount, stride * rows]))));
  if (scope.has(`${source}_blocks`)) {
    return [weights([ownRows(scope.take(`${source}_blocks`, [expertCount, stride * rows, columns]))]), bias];
  }
  const all = scope.take(source, [expertCount, columns, stride * rows]);
  const each = times(expertCount, (expert) => slice(all, expert * columns, columns));
  return [{ ...weights(each), edit: transposing(stride * rows, firstRow, stride) }, bias];
}

function layerTensors(config: ModelConfig, layer: Scope): MappedTensor[] {
  const block = layer.within("mlp");
  // The graph needs this bias, which `attention` takes only if it is there.
  layer.take("self_attn.o_proj.bias", [config.hidden_size]);
  return [
    layer.precise("attn_norm.weight", "input_layernorm.weight", [config.hidden_size]),
    ...attention(config, layer, { hasOutputBias: true }),
    layer.precise("attn_sinks.weight", "self_attn.sinks", [config.num_attention_heads]),
    layer.precise("post_attention_norm.weight", "post_attention_layernorm.weight", [config.hidden_size]),
    router(config, block),
    block.precise("ffn_gate_inp.bias", "router.bias", [config.expertCount]),
    ...["gate", "up", "down"].flatMap((projection) => projectionOf(config, block.within("experts"), projection)),
  ];
}

function map(config: ModelConfig, root: Scope): Network {
  const { swiglu_limit: limit, swiglu_alpha: alpha } = settingsOf(config, Settings);
  insist(config, limit === 7 && alpha === 1.702, "a swiglu_limit of 7 and a swiglu_alpha of 1.702");
  const isEven = (layer: number): boolean => layer % 2 === 0;
  const alternates = layersOfType(config, "sliding_attention", isEven).every(
    (slides, layer) => slides === isEven(layer),
  );
  insist(config, alternates && config.sliding_window !== 0, "a sliding window in every other layer, from the first");
  return {
    tensors: [
      ...ends(config, root, [outputNorm(config, root)], false),
      ...times(config.num_hidden_layers, (layer) => layerTensors(config, root.layer(layer))).flat(),
    ],
    keys: { "attention.sliding_window": meta.u32(config.sliding_window ?? 128) },
  };
}

export const GPT_OSS: Family = {
  modelType: "gpt_oss",
  title: "gpt-oss",
  architecture: "gpt-oss",
  defaults: { ropeTheta: 150_000, normEpsilon: 1e-5 },
  map,
};
