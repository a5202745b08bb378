import { TitanError } from "../../core/errors.js";
import { ggmlType } from "../gguf/ggml-types.js";
import { type Checkpoint, cannotImport } from "./checkpoint.js";
import type { ModelConfig } from "./config.js";
import type { SourceTensor } from "./safetensors.js";

/** The weights that share a scale in MXFP4 and MXFP8. */
export const MX_BLOCK = 32;

/** Titan runs no image encoder, so an import leaves it out. */
const IMAGE_ENCODER = /^(model\.)?(visual|vision_tower|vision_model)\./;

/** Floats of 4 bits (E2M1) or 8 (E4M3), with a scale for each block of a matrix. Scales of type U8 are exponents. */
export interface ScaledFloats {
  bits: 4 | 8;
  scales: SourceTensor;
  blockRows: number;
  blockColumns: number;
  /** The rows of one matrix, where several are stacked. */
  matrixRows: number;
}

/** A tensor of the checkpoint as rows, together with its scales and biases if it is quantised. */
export interface Weight {
  name: string;
  rows: number;
  columns: number;
  /** The type of the values, or of the affine scales and biases, or that `scaled` values decode to. */
  floatType: number;
  values: SourceTensor;
  affine?: { bits: number; groupSize: number; scales: SourceTensor; biases: SourceTensor };
  scaled?: ScaledFloats;
}

type Stored = Omit<Weight, "name" | "rows" | "columns">;

/** A tensor's name as a text-only model of transformers has it. Models with an image encoder nest it. */
function plainName(name: string): string {
  return name.replace(/^(model\.)?language_model\./, "$1").replace(/^model\.mtp\./, "mtp.");
}

/** Axes of length 1 change no byte, and libraries put them in different places. */
const squeezed = (shape: number[]): string => shape.filter((length) => length !== 1).join();

/** Hands out a checkpoint's tensors, checking their shapes, and remembers which were never asked for. */
export class WeightIndex {
  private readonly checkpoint: Checkpoint;
  private readonly tensors: ReadonlyMap<string, SourceTensor>;
  private readonly unused: Set<string>;

  constructor(
    private readonly config: ModelConfig,
    stored: ReadonlyMap<string, SourceTensor>,
  ) {
    const wanted = [...stored].filter(([name]) => !IMAGE_ENCODER.test(name));
    this.checkpoint = config.checkpoint;
    this.tensors = new Map(wanted.map(([name, tensor]) => [plainName(name), tensor]));
    this.unused = new Set(this.tensors.keys());
  }

  /** As stored. Undefined if there is no such tensor. */
  shapeOf(name: string): number[] | undefined {
    return this.tensors.get(name)?.shape;
  }

  leftOver(): string[] {
    return [...this.unused];
  }

  /** `shape` is that of the plain weights, with the length of a row last. */
  take(name: string, shape: number[]): Weight {
    const rows = shape.slice(0, -1).reduce((product, length) => product * length, 1);
    return { name, rows, columns: shape.at(-1) as number, ...this.stored(name, shape) };
  }

  /** Reads a short list of 64-bit integers, which no float could carry. */
  async integers(name: string, length: number): Promise<bigint[]> {
    const { file, offset, bytes } = this.typed(name, [length], "I64");
    const data = Buffer.from(await file.read(offset, bytes));
    return Array.from({ length }, (_, i) => data.readBigUInt64LE(8 * i));
  }

  private stored(name: string, shape: number[]): Stored {
    const stem = name.replace(/\.weight$/, "");
    if (this.tensors.has(`${stem}.scales`)) return this.fromMlx(name, stem, shape);
    if (this.tensors.has(`${name}_scale_inv`)) return this.blockFp8(name, shape);
    if (name.endsWith("_blocks")) {
      const blocks = shape.with(-1, (shape.at(-1) as number) / MX_BLOCK);
      const values = this.typed(name, [...blocks, MX_BLOCK / 2], "U8");
      return this.microscaled(values, 4, name.replace(/_blocks$/, "_scales"), blocks);
    }
    const values = this.tensor(name, shape);
    return { values, floatType: this.floatType(name, values) };
  }

  /** The shapes tell each tensor's bits and group size, however config.json spells a mixed recipe. */
  private fromMlx(name: string, stem: string, shape: number[]): Stored {
    const columns = shape.at(-1) as number;
    const words = this.shapeOf(name)?.at(-1) ?? 0;
    const groups = shape.with(-1, this.shapeOf(`${stem}.scales`)?.at(-1) ?? 0);
    const [bits, groupSize] = [(words * 32) / columns, columns / (groups.at(-1) as number)];
    const values = this.tensor(name, shape.with(-1, words));
    const hasExponents = this.tensors.get(`${stem}.scales`)?.dtype === "U8";
    if (values.dtype === "U32" && hasExponents && groupSize === MX_BLOCK && (bits === 4 || bits === 8)) {
      return this.microscaled(values, bits, `${stem}.scales`, groups);
    }
    if (values.dtype !== "U32" || !this.tensors.has(`${stem}.biases`)) {
      throw cannotImport(this.checkpoint, `${name} is quantised, but not in MLX's affine, mxfp4 or mxfp8 mode`);
    }
    if (!(Number.isInteger(bits) && bits >= 2 && bits <= 8 && groupSize % 32 === 0)) {
      throw this.mismatch(`${name} does not hold rows of ${columns} weights of 2 to 8 bits`);
    }
    const [scales, biases] = [this.tensor(`${stem}.scales`, groups), this.tensor(`${stem}.biases`, groups)];
    if (scales.dtype !== biases.dtype) throw this.mismatch(`the scales and biases of ${name} differ in type`);
    return { values, floatType: this.floatType(`${stem}.scales`, scales), affine: { bits, groupSize, scales, biases } };
  }

  private microscaled(values: SourceTensor, bits: 4 | 8, scalesName: string, blocks: number[]): Stored {
    const scales = this.typed(scalesName, blocks, "U8");
    const scaled = { bits, scales, blockRows: 1, blockColumns: MX_BLOCK, matrixRows: 1 };
    return { values, floatType: ggmlType("f32").id, scaled };
  }

  /** The blocks at a matrix's edges may be partial, so their size must come from config.json. */
  private blockFp8(name: string, shape: number[]): Stored {
    const block = this.config.quantization_config?.weight_block_size;
    if (!block) throw cannotImport(this.checkpoint, "it has FP8 weights, but no weight_block_size");
    const [blockRows, blockColumns] = block;
    const [matrixRows, columns] = [shape.at(-2) ?? 1, shape.at(-1) as number];
    const grid = [...shape.slice(0, -2), Math.ceil(matrixRows / blockRows), Math.ceil(columns / blockColumns)];
    const scales = this.tensor(`${name}_scale_inv`, grid);
    this.floatType(`${name}_scale_inv`, scales);
    const scaled = { bits: 8, scales, blockRows, blockColumns, matrixRows } as const;
    return { values: this.typed(name, shape, "F8_E4M3"), floatType: ggmlType("f32").id, scaled };
  }

  private tensor(name: string, shape: number[]): SourceTensor {
    const tensor = this.tensors.get(name);
    if (!tensor) throw this.mismatch(`${name} is missing`);
    if (squeezed(tensor.shape) !== squeezed(shape)) {
      throw this.mismatch(`${name} has the shape ${tensor.shape.join(" x ")}, not ${shape.join(" x ")}`);
    }
    this.unused.delete(name);
    return tensor;
  }

  private typed(name: string, shape: number[], dtype: string): SourceTensor {
    const tensor = this.tensor(name, shape);
    if (tensor.dtype === dtype) return tensor;
    throw cannotImport(this.checkpoint, `${name} is of type ${tensor.dtype}, not ${dtype}`);
  }

  private floatType(name: string, { dtype }: SourceTensor): number {
    if (["F32", "F16", "BF16"].includes(dtype)) return ggmlType(dtype).id;
    throw cannotImport(this.checkpoint, `${name} is of type ${dtype}, not bf16, f16, f32 or FP8 with block scales`);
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
