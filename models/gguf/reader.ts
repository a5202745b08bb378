import { TitanError } from "../../core/errors.js";
import { LLAMA_RELEASE } from "../../native/locations.js";
import { Cursor } from "./cursor.js";
import { damaged, notGguf, truncated } from "./faults.js";
import {
  ALIGNMENT_KEY,
  alignUp,
  IMPLIED_ALIGNMENT,
  isAlignment,
  MAGIC,
  MAX_DIMENSIONS,
  READABLE_VERSIONS,
  type Scalar,
  type StoredTensor,
  VALUE_TYPES,
} from "./format.js";
import { findGgmlType, tensorBytes } from "./ggml-types.js";
import { type Metadata, type MetadataValue, numberAt } from "./metadata.js";
import type { ByteSource } from "./source.js";

/** Each is more than ten times what the largest published models have. */
const MAX_KEYS = 1 << 16;
const MAX_TENSORS = 1 << 18;
const MAX_ARRAY_VALUES = 1 << 24;

export interface GgufHeader {
  metadata: Metadata;
  tensors: StoredTensor[];
  alignment: number;
}

function atMost(cursor: Cursor, count: number, limit: number, what: string): number {
  if (count > limit) throw damaged(cursor.source.path, `it claims ${count} ${what}, over the limit of ${limit}`);
  return count;
}

function decodeCounts(cursor: Cursor): { tensorCount: number; keyCount: number } {
  const { path, bytes } = cursor.source;
  const start = cursor.bytes(Math.min(bytes, 64));
  if (start.toString("latin1", 0, MAGIC.length) !== MAGIC) throw notGguf(path, start);
  cursor.position = MAGIC.length;
  const version = cursor.u32();
  if (!READABLE_VERSIONS.includes(version)) {
    const what = READABLE_VERSIONS.includes(version / 2 ** 24) ? "big-endian GGUF" : `GGUF version ${version}`;
    throw new TitanError("unsupported", `${path} is ${what}; Titan reads little-endian versions 2 and 3`, {
      hint: "Use another conversion of this model.",
    });
  }
  return {
    tensorCount: atMost(cursor, cursor.u64(), MAX_TENSORS, "tensors"),
    keyCount: atMost(cursor, cursor.u64(), MAX_KEYS, "metadata keys"),
  };
}

function decodeEntry(cursor: Cursor, valuesSoFar: number): [string, MetadataValue] {
  const key = cursor.string();
  const outer = VALUE_TYPES[cursor.u32()];
  const type = outer === "array" ? VALUE_TYPES[cursor.u32()] : outer;
  if (!type || type === "array") throw damaged(cursor.source.path, `the key ${quoted(key)} has no valid type`);
  if (outer !== "array") return [key, { type, value: cursor.scalar(type) }];
  const length = cursor.u64();
  atMost(cursor, valuesSoFar + length, MAX_ARRAY_VALUES, "array values");
  const value: Scalar[] = [];
  while (value.length < length) value.push(cursor.scalar(type));
  return [key, { type, value }];
}

/** The offset is still relative to the start of the data. */
function decodeTensor(cursor: Cursor): StoredTensor {
  const { path } = cursor.source;
  const name = cursor.string();
  const dimensions = atMost(cursor, cursor.u32(), MAX_DIMENSIONS, `dimensions for ${quoted(name)}`);
  const shape = Array.from({ length: dimensions }, () => cursor.u64());
  const type = cursor.u32();
  const known = findGgmlType(type);
  if (!known) {
    const what = `tensor type ${type}, which llama.cpp ${LLAMA_RELEASE} does not have`;
    throw new TitanError("unsupported", `${path} stores ${quoted(name)} as ${what}`, {
      hint: "Use another quantisation of this model, such as Q4_K_M or Q8_0.",
    });
  }
  const bytes = (shape[0] ?? 1) % known.blockValues === 0 ? tensorBytes(type, shape) : Number.NaN;
  if (!Number.isSafeInteger(bytes)) {
    throw damaged(path, `${quoted(name)} cannot be ${known.name} with the shape ${shape.join(" x ")}`);
  }
  return { name, type, shape, offset: cursor.u64(), bytes };
}

/** A name from a damaged file may be long, or hold control characters. */
function quoted(name: string): string {
  return JSON.stringify(name.slice(0, 80));
}

/** Reads and checks the header of one GGUF file, and that the file is long enough for its tensors. */
export async function readHeader(source: ByteSource): Promise<GgufHeader> {
  const { path } = source;
  const cursor = new Cursor(source);
  const { tensorCount, keyCount } = await cursor.take(() => decodeCounts(cursor));

  const metadata: Record<string, MetadataValue> = Object.create(null);
  let arrayValues = 0;
  for (let i = 0; i < keyCount; i++) {
    const [key, entry] = await cursor.take(() => decodeEntry(cursor, arrayValues));
    if (key in metadata) throw damaged(path, `the key ${quoted(key)} appears twice`);
    if (typeof entry.value === "object") arrayValues += entry.value.length;
    metadata[key] = entry;
  }
  const alignment = numberAt(metadata, ALIGNMENT_KEY) ?? IMPLIED_ALIGNMENT;
  if (!isAlignment(alignment)) throw damaged(path, `its alignment, ${alignment}, is not a power of two`);

  const tensors = new Map<string, StoredTensor>();
  let dataBytes = 0;
  for (let i = 0; i < tensorCount; i++) {
    const tensor = await cursor.take(() => decodeTensor(cursor));
    const expected = alignUp(dataBytes, alignment);
    if (tensors.has(tensor.name)) throw damaged(path, `the tensor ${quoted(tensor.name)} appears twice`);
    if (tensor.offset !== expected) {
      throw damaged(path, `${quoted(tensor.name)} is at offset ${tensor.offset} instead of ${expected}`);
    }
    tensors.set(tensor.name, tensor);
    dataBytes = expected + tensor.bytes;
  }
  const dataStart = alignUp(cursor.position, alignment);
  if (tensorCount > 0 && dataStart + dataBytes > source.bytes) {
    throw truncated(path, "tensor data", source.bytes, dataStart + dataBytes);
  }
  for (const tensor of tensors.values()) tensor.offset += dataStart;
  return { metadata, tensors: [...tensors.values()], alignment };
}
