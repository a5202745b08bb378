import { z } from "zod";
import { MiB } from "../../core/units.js";
import { damaged, truncated } from "../gguf/faults.js";
import type { ByteSource } from "../gguf/source.js";
import { type Checkpoint, checkShape, missingFile, parseJson, readJson, refuseLfsPointer } from "./checkpoint.js";

/** A header takes about 130 bytes a tensor, and the largest checkpoints have 80,000 in all. */
const MAX_HEADER_BYTES = 32 * MiB;
/** Enough for most headers, so that a remote one takes one request. */
const FIRST_READ_BYTES = MiB / 4;
const PARALLEL_READS = 8;

const SHARD = /^(.*)-(\d+)-of-(\d+)\.safetensors$/;
const DTYPE_BYTES = new Map(Object.entries({ F32: 4, F16: 2, BF16: 2, F8_E4M3: 1, U8: 1, U32: 4, I64: 8 }));

export interface SourceTensor {
  file: ByteSource;
  dtype: string;
  /** The length of a row comes last. */
  shape: number[];
  /** From the start of the file. */
  offset: number;
  bytes: number;
}

const Size = z.int().nonnegative();
const Entries = z.record(
  z.string(),
  z.object({ dtype: z.string(), shape: z.array(Size).max(8), data_offsets: z.tuple([Size, Size]) }),
);
const Index = z.object({ weight_map: z.record(z.string(), z.string()) });

async function readHeader(file: ByteSource): Promise<[string, SourceTensor][]> {
  const start = Buffer.from(await file.read(0, Math.min(file.bytes, FIRST_READ_BYTES)));
  refuseLfsPointer(file.path, start);
  const dataStart = start.length > 8 ? 8 + Number(start.readBigUInt64LE()) : Number.POSITIVE_INFINITY;
  if (dataStart > MAX_HEADER_BYTES) throw damaged(file.path, "it does not start with a safetensors header");
  if (dataStart > file.bytes) throw truncated(file.path, "header", file.bytes, dataStart);
  const rest = dataStart > start.length ? [await file.read(start.length, dataStart - start.length)] : [];
  const text = Buffer.concat([start, ...rest]).toString("utf8", 8, dataStart);
  const { __metadata__, ...listed } = parseJson(file.path, text, z.record(z.string(), z.unknown()));
  const entries = Object.entries(checkShape(file.path, listed, Entries));
  const end = dataStart + entries.reduce((most, [, { data_offsets }]) => Math.max(most, data_offsets[1]), 0);
  if (end > file.bytes) throw truncated(file.path, "tensor data", file.bytes, end);
  return entries.map(([name, { dtype, shape, data_offsets }]) => {
    const [from, to] = data_offsets;
    const width = DTYPE_BYTES.get(dtype);
    if (width && to - from !== shape.reduce((bytes, length) => bytes * length, width)) {
      throw damaged(file.path, `the size of ${name} does not fit its shape`);
    }
    return [name, { file, dtype, shape, offset: dataStart + from, bytes: to - from }];
  });
}

/** The files that hold the weights. An index is followed unless it is stale, as in some converted repositories. */
export async function weightFileNames(checkpoint: Checkpoint): Promise<string[]> {
  const index = await readJson(checkpoint, "model.safetensors.index.json", Index);
  const indexed = [...new Set(Object.values(index?.weight_map ?? {}))].sort();
  if (indexed.length > 0 && indexed.every((name) => checkpoint.files.has(name))) return indexed;
  if (checkpoint.files.has("model.safetensors")) return ["model.safetensors"];
  const found = [...checkpoint.files.keys()].filter((name) => /^(model|weights).*\.safetensors$/.test(name));
  if (found.length === 0) throw missingFile(checkpoint, indexed[0] ?? "model.safetensors");
  const [, stem, number = "", count = "0"] = SHARD.exec(found[0] as string) ?? [];
  for (let shard = 1; shard <= Number(count); shard++) {
    const name = `${stem}-${String(shard).padStart(number.length, "0")}-of-${count}.safetensors`;
    if (!checkpoint.files.has(name)) throw missingFile(checkpoint, name);
  }
  return found;
}

/** Every tensor of the checkpoint by name, from the headers alone. */
export async function readTensors(checkpoint: Checkpoint): Promise<Map<string, SourceTensor>> {
  const files = (await weightFileNames(checkpoint)).map((name) => checkpoint.files.get(name) as ByteSource);
  const tensors = new Map<string, SourceTensor>();
  for (let first = 0; first < files.length; first += PARALLEL_READS) {
    const headers = await Promise.all(files.slice(first, first + PARALLEL_READS).map(readHeader));
    for (const [name, tensor] of headers.flat()) {
      const other = tensors.get(name);
      if (other) throw damaged(tensor.file.path, `${name} is in ${other.file.path} too`);
      tensors.set(name, tensor);
    }
  }
  return tensors;
}
