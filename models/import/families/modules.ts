// The modules that several families have in common.
import type { ModelConfig } from "../config.js";
import { asColumn, type Edit, type MappedTensor, type RowRun, type Scope, slice, times } from "../mapping.js";

/** The embedding, the last norm and the output matrix. `canTie` says that the graph can use the first as the last. */
export function ends(config: ModelConfig, root: Scope, norm: MappedTensor[], canTie: boolean): MappedTensor[] {
  const shape = [config.vocab_size, config.hidden_size];
  const embedding = root.take("model.embed_tokens.weight", shape);
  const hasHead = root.has("lm_head.weight");
  const head = hasHead || config.tie_word_embeddings === false ? root.take("lm_head.weight", shape) : embedding;
  const isTied = !hasHead && canTie;
  return [
    root.tensor("token_embd.weight", isTied ? "output" : "matrix", [embedding]),
    ...norm,
    ...(isTied ? [] : [root.tensor("output.weight", "output", [head])]),
  ];
}

export function outputNorm(config: ModelConfig, root: Scope): MappedTensor {
  return root.precise("output_norm.weight", "model.norm.weight", [config.hidden_size]);
}

export interface AttentionForm {
  /** Whether the graph rotates neighbouring values, where the checkpoint pairs the two halves of a head. */
  interleavesRope?: boolean;
  /** The span of the norms on queries and keys. */
  queryKeyNorm?: "head" | "row";
  normEdit?: Edit | undefined;
  hasOutputBias?: boolean;
  /** Whether each query head comes with as many values again, which gate its output. */
  isGated?: boolean;
}

export function attention(config: ModelConfig, layer: Scope, form: AttentionForm): MappedTensor[] {
  const { headWidth, hidden_size: width } = config;
  const scope = layer.within("self_attn", "attn_");
  const [queries, keys] = [config.num_attention_heads * headWidth, config.kvHeads * headWidth];
  const projections: [string, string, number, number][] = [
    ["q", "q", form.isGated ? 2 * queries : queries, width],
    ["k", "k", keys, width],
    ["v", "v", keys, width],
    ["o", "output", width, queries],
  ];
  // Rows 0, 1, 2, 3 of a head become 0, 2, 1, 3.
  const interleaved = form.interleavesRope && times(headWidth, (row) => (row >> 1) + (row & 1) * (headWidth / 2));
  return projections.flatMap(([letter, name, rows, columns]) => {
    const isRotated = letter === "q" || letter === "k";
    const rowOrder = (isRotated && interleaved) || undefined;
    const tensors: MappedTensor[] = [
      { ...scope.matrix(`${name}.weight`, `${letter}_proj.weight`, [rows, columns]), rowOrder },
    ];
    if (scope.has(`${letter}_proj.bias`) && (letter !== "o" || form.hasOutputBias)) {
      const bias = asColumn(scope.take(`${letter}_proj.bias`, [rows]));
      tensors.push({ ...scope.tensor(`${name}.bias`, "precise", [bias], [rows]), rowOrder });
    }
    if (isRotated && form.queryKeyNorm) {
      const span = form.queryKeyNorm === "head" ? headWidth : rows;
      tensors.push({ ...scope.precise(`${name}_norm.weight`, `${letter}_norm.weight`, [span]), edit: form.normEdit });
    }
    return tensors;
  });
}

/** A dense layer's network, or with the suffix `_shexp` a shared expert. */
export function feedForward(config: ModelConfig, scope: Scope, hidden: number, suffix: string = ""): MappedTensor[] {
  const width = config.hidden_size;
  const [gate, up] = scope.takeParts(
    "gate_up_proj.weight",
    [
      ["gate_proj.weight", hidden],
      ["up_proj.weight", hidden],
    ],
    width,
  );
  return [
    scope.tensor(`ffn_gate${suffix}.weight`, "matrix", [gate]),
    scope.tensor(`ffn_up${suffix}.weight`, "matrix", [up]),
    scope.matrix(`ffn_down${suffix}.weight`, "down_proj.weight", [width, hidden]),
  ];
}

export const ROUTER_NAMES = ["gate.weight", "router.weight", "router.layer.weight"];

export function router(config: ModelConfig, block: Scope): MappedTensor {
  return block.precise("ffn_gate_inp.weight", ROUTER_NAMES, [config.expertCount, config.hidden_size]);
}

/** Each projection's name in Mixtral's checkpoints. */
const PROJECTIONS = { gate: "w1", up: "w3", down: "w2" } as const;

/** Experts come one tensor each, stacked by MLX, or stacked with gate and up fused (Granite, and transformers 5). */
export function experts(config: ModelConfig, block: Scope): MappedTensor[] {
  const { expertCount, expertWidth, hidden_size: width } = config;
  return Object.entries(PROJECTIONS).map(([projection, alias]) => {
    const [rows, columns] = projection === "down" ? [width, expertWidth] : [expertWidth, width];
    const stacked = [`switch_mlp.${projection}_proj.weight`];
    if (projection === "down") stacked.push("experts.down_proj", "output_linear.weight");
    const fused = ["experts.gate_up_proj", "input_linear.weight"];
    let runs: RowRun[];
    if (block.has(stacked)) {
      runs = [block.take(stacked, [expertCount, rows, columns])];
    } else if (projection !== "down" && block.has(fused)) {
      const both = block.take(fused, [expertCount, 2 * rows, columns]);
      runs = times(expertCount, (expert) => slice(both, (2 * expert + (projection === "up" ? 1 : 0)) * rows, rows));
    } else {
      const names = (expert: number): string[] =>
        [`${projection}_proj`, alias].map((name) => `experts.${expert}.${name}.weight`);
      runs = times(expertCount, (expert) => block.take(names(expert), [rows, columns]));
    }
    return block.tensor(`ffn_${projection}_exps.weight`, "matrix", runs, [columns, rows, expertCount]);
  });
}

/** Qwen's block: routed experts, and a shared one with a gate of its own. */
export function expertsWithShared(config: ModelConfig, block: Scope): MappedTensor[] {
  return [
    router(config, block),
    block.precise("ffn_gate_inp_shexp.weight", "shared_expert_gate.weight", [1, config.hidden_size]),
    ...feedForward(config, block.within("shared_expert"), config.shared_expert_intermediate_size ?? 0, "_shexp"),
    ...experts(config, block),
  ];
}

/** Linear attention stores the logarithm of each head's rate of decay, and llama.cpp wants minus the rate. */
export function decayRates(scope: Scope, names: string[], heads: number): MappedTensor {
  return { ...scope.precise("ssm_a", names, [heads]), edit: (logs) => logs.map((log) => -Math.exp(log)) };
}
