export const MAGIC = "GGUF";

/** Version 2 differs from 3 only in that it cannot be big-endian. */
export const WRITTEN_VERSION = 3;
export const READABLE_VERSIONS: readonly number[] = [2, 3];

export const ALIGNMENT_KEY = "general.alignment";

/** The alignment of a file that states none. */
export const IMPLIED_ALIGNMENT = 32;

export const MAX_DIMENSIONS = 4;

/** The types of metadata values, at the index that is their number in a file. */
export const VALUE_TYPES = [
  "u8",
  "i8",
  "u16",
  "i16",
  "u32",
  "i32",
  "f32",
  "bool",
  "string",
  "array",
  "u64",
  "i64",
  "f64",
] as const;

export type ValueType = Exclude<(typeof VALUE_TYPES)[number], "array">;

/** 64-bit integers are read as bigints. */
export type Scalar = number | bigint | boolean | string;

interface Codec {
  bytes: number;
  read(from: Buffer, at: number): Scalar;
  write(to: Buffer, value: Scalar, at: number): void;
}

const integer = (bytes: number, kind: "Int" | "UInt"): Codec => ({
  bytes,
  read: (from, at) => from[`read${kind}LE`](at, bytes),
  write: (to, value, at) => to[`write${kind}LE`](Number(value), at, bytes),
});

const long = (kind: "Int" | "UInt"): Codec => ({
  bytes: 8,
  read: (from, at) => from[`readBig${kind}64LE`](at),
  write: (to, value, at) => to[`writeBig${kind}64LE`](BigInt(value), at),
});

const real = (bytes: number, kind: "Float" | "Double"): Codec => ({
  bytes,
  read: (from, at) => from[`read${kind}LE`](at),
  write: (to, value, at) => to[`write${kind}LE`](Number(value), at),
});

export const FIXED_CODECS: Record<Exclude<ValueType, "string">, Codec> = {
  u8: integer(1, "UInt"),
  i8: integer(1, "Int"),
  u16: integer(2, "UInt"),
  i16: integer(2, "Int"),
  u32: integer(4, "UInt"),
  i32: integer(4, "Int"),
  u64: long("UInt"),
  i64: long("Int"),
  f32: real(4, "Float"),
  f64: real(8, "Double"),
  bool: { ...integer(1, "UInt"), read: (from, at) => from[at] !== 0 },
};

export interface TensorInfo {
  name: string;
  /** A ggml_type. */
  type: number;
  /** In ggml's order: the length of a row comes first, so experts are `[columns, rows, expertCount]`. */
  shape: readonly number[];
}

export interface StoredTensor extends TensorInfo {
  /** From the start of the file. */
  offset: number;
  bytes: number;
}

export function alignUp(bytes: number, alignment: number): number {
  return Math.ceil(bytes / alignment) * alignment;
}

export function isAlignment(value: number): boolean {
  return value >= 1 && Number.isInteger(Math.log2(value));
}
