import { ggmlType } from "../gguf/ggml-types.js";
import type { Weight, WeightIndex } from "./weights.js";

export interface RowRun {
  weight: Weight;
  firstRow: number;
  rows: number;
  /** 2 takes every other row. */
  stride?: number;
}

export type Edit = (values: Float32Array) => Float32Array;

/** A tensor of the GGUF, and the rows of the checkpoint that it is made of. */
export interface MappedTensor {
  name: string;
  /** In ggml's order: the length of a row comes first. */
  shape: number[];
  /** Norms, biases, routers and other small tensors are `precise`. */
  role: "precise" | "matrix" | "output";
  runs: RowRun[];
  /** Puts each group of this many rows in this order. */
  rowOrder?: number[] | undefined;
  /** Cuts each row into this many equal pieces, and puts them in this order. */
  columnOrder?: number[] | undefined;
  /** Turns the values of one whole run into those of the GGUF. */
  edit?: Edit | undefined;
}

export const times = <T>(length: number, make: (index: number) => T): T[] =>
  Array.from({ length }, (_, index) => make(index));

export const slice = (run: RowRun, first: number, rows: number): RowRun => ({
  ...run,
  firstRow: run.firstRow + first,
  rows,
});

/** The same values with a row each, so that they can be picked or reordered as rows are. */
export function asColumn({ weight }: RowRun): RowRun {
  const rows = weight.rows * weight.columns;
  return { weight: { ...weight, rows, columns: 1 }, firstRow: 0, rows };
}

const BAND_ROWS = 16;

/** Makes a row of every `stride`th column, from `first` on. */
export function transposing(columns: number, first: number = 0, stride: number = 1): Edit {
  return (values) => {
    const rows = values.length / columns;
    const result = new Float32Array(values.length / stride);
    // A band of rows at a time, so that the reads down a column stay in the cache.
    for (let top = 0; top < rows; top += BAND_ROWS) {
      const end = Math.min(rows, top + BAND_ROWS);
      for (let column = first, at = 0; column < columns; column += stride, at += rows) {
        for (let row = top; row < end; row++) result[at + row] = values[row * columns + column] as number;
      }
    }
    return result;
  };
}

/** A row that the checkpoint does not store. */
export function computedRow(name: string, floats: Float32Array): RowRun {
  const data = new Uint8Array(floats.buffer);
  const read = async (offset: number, length: number): Promise<Uint8Array> => data.subarray(offset, offset + length);
  const file = { path: "config.json", bytes: data.length, read };
  const values = { file, dtype: "F32", shape: [floats.length], offset: 0, bytes: data.length };
  const weight = { name, rows: 1, columns: floats.length, floatType: ggmlType("f32").id, values };
  return { weight, firstRow: 0, rows: 1 };
}

/** A name, or the several that libraries give to one tensor. */
type Names = string | string[];

/**
 * A module of the checkpoint, such as one layer's attention, and the part of the GGUF that it becomes. Names are
 * relative to the two. The checkpoint's shapes are in its own order, with the length of a row last.
 */
export class Scope {
  constructor(
    private readonly index: WeightIndex,
    private readonly from: string = "",
    private readonly to: string = "",
  ) {}

  within(from: string, to: string = ""): Scope {
    return new Scope(this.index, `${this.from}${from}.`, `${this.to}${to}`);
  }

  layer(layer: number): Scope {
    return this.within(`model.layers.${layer}`, `blk.${layer}.`);
  }

  shapeOf(name: string): number[] | undefined {
    return this.index.shapeOf(this.from + name);
  }

  has(names: Names): boolean {
    return [names].flat().some((name) => this.shapeOf(name));
  }

  integers(name: string, length: number): Promise<bigint[]> {
    return this.index.integers(this.from + name, length);
  }

  /** All rows of the first of `names` that exists. */
  take(names: Names, shape: number[]): RowRun {
    const candidates = [names].flat();
    const weight = this.index.take(this.from + (candidates.find((name) => this.has(name)) ?? candidates[0]), shape);
    return { weight, firstRow: 0, rows: weight.rows };
  }

  /** Matrices that are stored apart, or one below the other under the name `fused`. Each part is its names and rows. */
  takeParts<const Parts extends [Names, number][]>(
    fused: Names,
    parts: Parts,
    columns: number,
  ): { [Place in keyof Parts]: RowRun } {
    const rowsBefore = (end: number): number => parts.slice(0, end).reduce((sum, [, rows]) => sum + rows, 0);
    const whole = this.has(fused) && this.take(fused, [rowsBefore(parts.length), columns]);
    return parts.map(([names, rows], place) =>
      whole ? slice(whole, rowsBefore(place), rows) : this.take(names, [rows, columns]),
    ) as { [Place in keyof Parts]: RowRun };
  }

  /** The runs one below the other. Unless `shape` is given, that is a matrix, or a vector if it has one row. */
  tensor(name: string, role: MappedTensor["role"], runs: RowRun[], shape?: number[]): MappedTensor {
    const columns = (runs[0] as RowRun).weight.columns;
    const rows = runs.reduce((sum, run) => sum + run.rows, 0);
    return { name: this.to + name, shape: shape ?? (rows === 1 ? [columns] : [columns, rows]), role, runs };
  }

  matrix(name: string, sources: Names, shape: number[]): MappedTensor {
    return this.tensor(name, "matrix", [this.take(sources, shape)]);
  }

  precise(name: string, sources: Names, shape: number[]): MappedTensor {
    return this.tensor(name, "precise", [this.take(sources, shape)]);
  }
}
