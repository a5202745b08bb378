import { TitanError } from "../../core/errors.js";
import {
  ALIGNMENT_KEY,
  alignUp,
  FIXED_CODECS,
  isAlignment,
  MAGIC,
  MAX_DIMENSIONS,
  type Scalar,
  type StoredTensor,
  type TensorInfo,
  VALUE_TYPES,
  type ValueType,
  WRITTEN_VERSION,
} from "./format.js";
import { tensorBytes } from "./ggml-types.js";
import { type Metadata, meta, numberAt } from "./metadata.js";

/** A page on Apple silicon, and a multiple of every disk's block: uncached reads of experts need no bounce buffer. */
export const DEFAULT_ALIGNMENT = 16384;

/** ggml keeps a name in 64 bytes, with its terminator. */
const MAX_NAME_BYTES = 63;

export interface EncodedHeader {
  /** Padded up to the first tensor. */
  header: Buffer;
  tensors: StoredTensor[];
  alignment: number;
  fileBytes: number;
}

function encode(type: ValueType, values: readonly Scalar[]): Buffer {
  if (type !== "string") {
    const codec = FIXED_CODECS[type];
    const buffer = Buffer.alloc(values.length * codec.bytes);
    for (const [i, value] of values.entries()) codec.write(buffer, value, i * codec.bytes);
    return buffer;
  }
  const texts = values.map(String);
  const buffer = Buffer.alloc(texts.reduce((bytes, text) => bytes + 8 + Buffer.byteLength(text), 0));
  let at = 0;
  for (const text of texts) {
    const length = buffer.write(text, at + 8);
    buffer.writeUInt32LE(length, at);
    at += 8 + length;
  }
  return buffer;
}

/** Lays out a file. `general.alignment` in the metadata overrules the default. */
export function encodeHeader(metadata: Metadata, infos: readonly TensorInfo[]): EncodedHeader {
  const alignment = numberAt(metadata, ALIGNMENT_KEY) ?? DEFAULT_ALIGNMENT;
  if (!isAlignment(alignment)) throw new TitanError("internal", `the alignment ${alignment} is not a power of two`);
  const entries = Object.entries({ ...metadata, [ALIGNMENT_KEY]: meta.u32(alignment) });
  const pieces: Buffer[] = [Buffer.from(MAGIC)];
  const put = (type: ValueType, ...values: Scalar[]): void => void pieces.push(encode(type, values));
  put("u32", WRITTEN_VERSION);
  put("u64", infos.length, entries.length);

  for (const [key, { type, value }] of entries) {
    put("string", key);
    if (typeof value === "object") {
      put("u32", VALUE_TYPES.indexOf("array"), VALUE_TYPES.indexOf(type));
      put("u64", value.length);
      pieces.push(encode(type, value));
    } else {
      put("u32", VALUE_TYPES.indexOf(type));
      put(type, value);
    }
  }

  const tensors = new Map<string, StoredTensor>();
  let dataBytes = 0;
  for (const { name, type, shape } of infos) {
    if (tensors.has(name) || Buffer.byteLength(name) > MAX_NAME_BYTES || shape.length > MAX_DIMENSIONS) {
      throw new TitanError("internal", `the tensor ${name} is repeated, or its name or shape is too long for GGUF`);
    }
    put("string", name);
    put("u32", shape.length);
    put("u64", ...shape);
    put("u32", type);
    put("u64", dataBytes);
    const bytes = tensorBytes(type, shape);
    tensors.set(name, { name, type, shape, offset: dataBytes, bytes });
    dataBytes += alignUp(bytes, alignment);
  }

  const unpaddedBytes = pieces.reduce((bytes, piece) => bytes + piece.length, 0);
  const header = Buffer.concat(pieces, alignUp(unpaddedBytes, alignment));
  for (const tensor of tensors.values()) tensor.offset += header.length;
  return { header, tensors: [...tensors.values()], alignment, fileBytes: header.length + dataBytes };
}
