import { TitanError } from "../../core/errors.js";
import type { StoredRows } from "../../native/stored-rows.js";
import { damaged } from "../gguf/faults.js";
import { ggmlType } from "../gguf/ggml-types.js";
import { type Checkpoint, cannotImport } from "./checkpoint.js";
import type { SourceTensor } from "./safetensors.js";

/** A tensor of the checkpoint as rows, together with its scales and biases if MLX quantised it. */
export interface Weight {
  name: string;
  rows: number;
  columns: number;
  floatType: number;
  values: SourceTensor;
  affine?: { bits: number; groupSize: number; scales: SourceTensor; biases: SourceTensor };
}

/** Hands out a checkpoint's tensors, checking their shapes, and remembers which were never asked for. */
export class WeightIndex {
  private readonly unused: Set<string>;

  constructor(
    private readonly checkpoint: Checkpoint,
    private readonly tensors: ReadonlyMap<string, SourceTensor>,
  ) {
    this.unused = new Set(tensors.keys());
  }

  has(name: string): boolean {
    return this.tensors.has(name);
  }

  leftOver(): string[] {
    return [...this.unused];
  }

  /** The first of `names` that exists. `shape` is that of the plain weights, with the length of a row last. */
  take(names: string | string[], shape: number[]): Weight {
    const name = [names].flat().find((candidate) => this.has(candidate)) ?? ([names].flat()[0] as string);
    const outer = shape.slice(0, -1);
    const columns = shape.at(-1) as number;
    const rows = outer.reduce((product, length) => product * length, 1);
    const stem = name.replace(/\.weight$/, "");
    const groups = this.tensors.get(`${stem}.scales`)?.shape.at(-1);
    if (groups === undefined) {
      const values = this.tensor(name, shape);
      return { name, rows, columns, values, floatType: this.floatType(name, values) };
    }
    // The shapes tell each tensor's bits and group size, however config.json spells a mixed recipe.
    const words = this.tensors.get(name)?.shape.at(-1) ?? 0;
    const [bits, groupSize] = [(words * 32) / columns, columns / groups];
    const values = this.tensor(name, [...outer, words]);
    if (values.dtype !== "U32" || !this.has(`${stem}.biases`)) {
      throw cannotImport(this.checkpoint, `${name} is quantised, but not in MLX's affine mode`);
    }
    if (!(Number.isInteger(bits) && bits >= 2 && bits <= 8 && groupSize % 32 === 0)) {
      throw this.mismatch(`${name} does not hold rows of ${columns} weights of 2 to 8 bits`);
    }
    const scales = this.tensor(`${stem}.scales`, [...outer, groups]);
    const biases = this.tensor(`${stem}.biases`, [...outer, groups]);
    if (scales.dtype !== biases.dtype) throw this.mismatch(`the scales and biases of ${name} differ in type`);
    const floatType = this.floatType(`${stem}.scales`, scales);
    return { name, rows, columns, values, floatType, affine: { bits, groupSize, scales, biases } };
  }

  private tensor(name: string, shape: number[]): SourceTensor {
    const tensor = this.tensors.get(name);
    if (!tensor) throw this.mismatch(`${name} is missing`);
    if (tensor.shape.join() !== shape.join()) {
      throw this.mismatch(`${name} has the shape ${tensor.shape.join(" x ")}, not ${shape.join(" x ")}`);
    }
    this.unused.delete(name);
    return tensor;
  }

  private floatType(name: string, { dtype }: SourceTensor): number {
    if (["F32", "F16", "BF16"].includes(dtype)) return ggmlType(dtype).id;
    throw cannotImport(this.checkpoint, `${name} is of type ${dtype}, not bf16, f16 or f32`);
  }

  private mismatch(what: string): TitanError {
    return new TitanError(
      "invalid_input",
      `the weights of ${this.checkpoint.label} do not fit its config.json: ${what}`,
      {
        hint: "Check that all the files come from the same model, and that none is missing.",
      },
    );
  }
}

export async function readRows(weight: Weight, firstRow: number, rows: number): Promise<StoredRows> {
  const read = async ({ file, offset, bytes }: SourceTensor): Promise<Uint8Array> => {
    const rowBytes = bytes / weight.rows;
    const data = await file.read(offset + firstRow * rowBytes, rows * rowBytes);
    if (data.length < rows * rowBytes) throw damaged(file.path, "it shrank while it was being read");
    return data;
  };
  const { columns, floatType, affine } = weight;
  return {
    columns,
    floatType,
    values: await read(weight.values),
    affine: affine && { ...affine, scales: await read(affine.scales), biases: await read(affine.biases) },
  };
}
