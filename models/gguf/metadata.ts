import type { Scalar, ValueType } from "./format.js";

/** One value or an array of them. llama.cpp insists on each key's exact type. */
export interface MetadataValue {
  type: ValueType;
  value: Scalar | readonly Scalar[];
}

export type Metadata = Readonly<Record<string, MetadataValue>>;

const typed =
  <T extends Scalar>(type: ValueType) =>
  (value: T | readonly T[]): MetadataValue => ({ type, value });

/** Makes typed values: `meta.u32(8)`, `meta.string(["a", "b"])`. */
export const meta = {
  u16: typed<number>("u16"),
  u32: typed<number>("u32"),
  i32: typed<number>("i32"),
  u64: typed<number | bigint>("u64"),
  f32: typed<number>("f32"),
  bool: typed<boolean>("bool"),
  string: typed<string>("string"),
};

export function stringAt(metadata: Metadata, key: string): string | undefined {
  const value = metadata[key]?.value;
  return typeof value === "string" ? value : undefined;
}

/** A number of any width. With `layer`, the key may also hold an array with a value for each layer. */
export function numberAt(metadata: Metadata, key: string, layer?: number): number | undefined {
  const stored = metadata[key]?.value;
  const value = typeof stored === "object" ? stored[layer ?? -1] : stored;
  return value === undefined || typeof value === "string" ? undefined : Number(value);
}
