import type { ModelConfig } from "./config.js";
import type { Weight, WeightIndex } from "./weights.js";

export interface RowRun {
  weight: Weight;
  firstRow: number;
  rows: number;
}

/** A tensor of the GGUF, and the rows of the checkpoint that it is made of. */
export interface MappedTensor {
  name: string;
  /** In ggml's order: the length of a row comes first. */
  shape: number[];
  /** Norms, biases and routers are `precise`. */
  role: "precise" | "matrix" | "output";
  runs: RowRun[];
  /** If set, each head of this many rows (or values of a bias) has its two halves interleaved. */
  interleavedHead?: number | undefined;
}

const whole = (weight: Weight): RowRun => ({ weight, firstRow: 0, rows: weight.rows });

function single(name: string, weight: Weight, role: MappedTensor["role"]): MappedTensor {
  const shape = weight.rows === 1 ? [weight.columns] : [weight.columns, weight.rows];
  return { name, shape, role, runs: [whole(weight)] };
}

function attention(config: ModelConfig, index: WeightIndex, layer: number): MappedTensor[] {
  const { family, headWidth, hidden_size: width } = config;
  const [from, to] = [`model.layers.${layer}.self_attn`, `blk.${layer}.attn`];
  const [queries, keys] = [config.num_attention_heads * headWidth, config.kvHeads * headWidth];
  const projections: [string, string, number, number][] = [
    ["q", "q", queries, width],
    ["k", "k", keys, width],
    ["v", "v", keys, width],
    ["o", "output", width, queries],
  ];
  return projections.flatMap(([letter, name, rows, columns]) => {
    const isRotated = letter === "q" || letter === "k";
    const interleavedHead = isRotated && family.interleavesRope ? headWidth : undefined;
    const weight = index.take(`${from}.${letter}_proj.weight`, [rows, columns]);
    const tensors: MappedTensor[] = [{ ...single(`${to}_${name}.weight`, weight, "matrix"), interleavedHead }];
    const bias = `${from}.${letter}_proj.bias`;
    if (index.has(bias) && (letter !== "o" || family.hasOutputBias)) {
      const runs = [whole({ ...index.take(bias, [rows]), rows, columns: 1 })];
      tensors.push({ name: `${to}_${name}.bias`, shape: [rows], role: "precise", runs, interleavedHead });
    }
    if (isRotated && family.queryKeyNorm) {
      const norm = index.take(`${from}.${letter}_norm.weight`, [family.queryKeyNorm === "head" ? headWidth : rows]);
      tensors.push(single(`${to}_${name}_norm.weight`, norm, "precise"));
    }
    return tensors;
  });
}

/** Each projection's name in Mixtral's checkpoints. */
const PROJECTIONS = { gate: "w1", up: "w3", down: "w2" } as const;

/** Experts come one tensor each, stacked by MLX, or stacked with gate and up fused (Granite, and transformers 5). */
function experts(config: ModelConfig, index: WeightIndex, block: string, layer: number): MappedTensor[] {
  const { expertCount, expertWidth, hidden_size: width } = config;
  const each = (run: (expert: number) => RowRun): RowRun[] => Array.from({ length: expertCount }, (_, e) => run(e));
  return Object.entries(PROJECTIONS).map(([projection, alias]) => {
    const [rows, columns] = projection === "down" ? [width, expertWidth] : [expertWidth, width];
    const stacked = [`${block}.switch_mlp.${projection}_proj.weight`];
    if (projection === "down") stacked.push(`${block}.experts.down_proj`, `${block}.output_linear.weight`);
    const fused = [`${block}.experts.gate_up_proj`, `${block}.input_linear.weight`];
    let runs: RowRun[];
    if (stacked.some((name) => index.has(name))) {
      runs = [whole(index.take(stacked, [expertCount, rows, columns]))];
    } else if (projection !== "down" && fused.some((name) => index.has(name))) {
      const weight = index.take(fused, [expertCount, 2 * rows, columns]);
      runs = each((expert) => ({ weight, firstRow: (2 * expert + (projection === "up" ? 1 : 0)) * rows, rows }));
    } else {
      const names = (expert: number): string[] =>
        [`${projection}_proj`, alias].map((name) => `${block}.experts.${expert}.${name}.weight`);
      runs = each((expert) => whole(index.take(names(expert), [rows, columns])));
    }
    const name = `blk.${layer}.ffn_${projection}_exps.weight`;
    return { name, shape: [columns, rows, expertCount], role: "matrix", runs };
  });
}

function sharedExpert(config: ModelConfig, index: WeightIndex, block: string, layer: number): MappedTensor[] {
  const [width, hidden] = [config.hidden_size, config.shared_expert_intermediate_size ?? 0];
  const gate = index.take(`${block}.shared_expert_gate.weight`, [1, width]);
  const matrices = Object.keys(PROJECTIONS).map((projection) => {
    const shape = projection === "down" ? [width, hidden] : [hidden, width];
    const weight = index.take(`${block}.shared_expert.${projection}_proj.weight`, shape);
    return single(`blk.${layer}.ffn_${projection}_shexp.weight`, weight, "matrix");
  });
  return [single(`blk.${layer}.ffn_gate_inp_shexp.weight`, gate, "precise"), ...matrices];
}

function layerTensors(config: ModelConfig, index: WeightIndex, layer: number): MappedTensor[] {
  const from = `model.layers.${layer}`;
  const routersOf = (block: string): string[] =>
    ["gate", "router", "router.layer"].map((name) => `${block}.${name}.weight`);
  const isSparseBlock = routersOf(`${from}.block_sparse_moe`).some((name) => index.has(name));
  const block = `${from}.${isSparseBlock ? "block_sparse_moe" : "mlp"}`;
  const precise = (name: string, sources: string | string[], ...outer: number[]): MappedTensor =>
    single(`blk.${layer}.${name}.weight`, index.take(sources, [...outer, config.hidden_size]), "precise");
  return [
    precise("attn_norm", `${from}.input_layernorm.weight`),
    ...attention(config, index, layer),
    precise("ffn_norm", `${from}.post_attention_layernorm.weight`),
    precise("ffn_gate_inp", routersOf(block), config.expertCount),
    ...(config.family.hasSharedExpert ? sharedExpert(config, index, block, layer) : []),
    ...experts(config, index, block, layer),
  ];
}

/** Every tensor that llama.cpp's graph for the family needs, in the order of the file. */
export function mapTensors(config: ModelConfig, index: WeightIndex): MappedTensor[] {
  const shape = [config.vocab_size, config.hidden_size];
  const embedding = index.take("model.embed_tokens.weight", shape);
  const hasHead = index.has("lm_head.weight");
  const head = hasHead || config.tie_word_embeddings === false ? index.take("lm_head.weight", shape) : embedding;
  const isTied = !hasHead && config.family.canTieOutput;
  return [
    single("token_embd.weight", embedding, isTied ? "output" : "matrix"),
    single("output_norm.weight", index.take("model.norm.weight", [config.hidden_size]), "precise"),
    ...(isTied ? [] : [single("output.weight", head, "output")]),
    ...Array.from({ length: config.num_hidden_layers }, (_, layer) => layerTensors(config, index, layer)).flat(),
  ];
}
