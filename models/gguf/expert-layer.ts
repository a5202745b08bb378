import type { ExpertLayer, ExpertPart, Matrix, Router } from "../layout.js";
import { damaged } from "./faults.js";
import type { StoredTensor } from "./format.js";

export type ModelTensor = StoredTensor & { file: number };

/** One block's tensors, by their names after `blk.N.`. */
export type Block = ReadonlyMap<string, ModelTensor>;

const EXPERT_PART = /^ffn_(gate|up|down|gate_up)_exps\.(weight|bias|scale)$/;

/** ggml ignores trailing dimensions of 1, and some writers drop them. */
function shapeText(shape: readonly number[]): string {
  return shape.join(" x ").replace(/( x 1)+$/, "");
}

function routerOf(block: Block): Router | undefined {
  const matrix = (name: string): Matrix | undefined => {
    const tensor = block.get(name);
    if (!tensor) return undefined;
    const { file, offset, type, shape } = tensor;
    return { file, offset, type, columns: shape[0] ?? 1, rows: shape[1] ?? 1 };
  };
  const weights = matrix("ffn_gate_inp.weight");
  const bias = matrix("ffn_gate_inp.bias");
  const selectionBias = matrix("exp_probs_b.bias") ?? matrix("exp_probs_b");
  return weights && { weights, ...(bias && { bias }), ...(selectionBias && { selectionBias }) };
}

/** The routed experts of a block, or undefined if it is dense. `model` names the model in errors. */
export function expertLayerOf(
  model: string,
  block: Block,
  { index, expertCount, expertsUsed }: Pick<ExpertLayer, "index" | "expertCount" | "expertsUsed">,
): ExpertLayer | undefined {
  const names = [...block.keys()].filter((name) => EXPERT_PART.test(name)).sort();
  if (names.length === 0) return undefined;
  const down = block.get("ffn_down_exps.weight");
  if (!down || !(block.has("ffn_up_exps.weight") || block.has("ffn_gate_up_exps.weight"))) {
    throw damaged(model, `it lacks blk.${index}.ffn_${down ? "up" : "down"}_exps.weight`);
  }
  if (!(Number.isInteger(expertsUsed) && expertsUsed >= 1 && expertsUsed <= expertCount)) {
    throw damaged(model, `layer ${index} is said to use ${expertsUsed} of ${expertCount} experts`);
  }
  if (down.bytes === 0) throw damaged(model, `${down.name} is empty`);

  const [hidden = 1, width = 1] = down.shape;
  const parts = names.map((name): ExpertPart => {
    const tensor = block.get(name) as ModelTensor;
    const [, matrix, kind] = EXPERT_PART.exec(name) ?? [];
    const inputs = matrix === "down" ? hidden : width;
    const outputs = matrix === "down" ? width : matrix === "gate_up" ? 2 * hidden : hidden;
    const slice = kind === "weight" ? [inputs, outputs] : kind === "bias" ? [outputs] : [];
    const [actual, wanted] = [shapeText(tensor.shape), shapeText([...slice, expertCount])];
    if (actual !== wanted) {
      const reason = `${expertCount} experts of width ${width} with ${hidden} hidden units need ${wanted}`;
      throw damaged(model, `${tensor.name} has the shape ${actual}, but ${reason}`);
    }
    const { file, offset, type } = tensor;
    const [columns = 1, rows = 1] = slice;
    return { name: tensor.name, file, offset, type, columns, rows, bytes: tensor.bytes / expertCount };
  });
  const router = routerOf(block);
  const bytesPerExpert = parts.reduce((bytes, part) => bytes + part.bytes, 0);
  return { index, expertCount, expertsUsed, parts, bytesPerExpert, ...(router && { router }) };
}
