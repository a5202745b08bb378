import { closeSync, ftruncateSync, openSync, readFileSync, writeSync } from "node:fs";
import { architectureMetadata } from "../../../models/generated/random-model.js";
import { tokenizerMetadata } from "../../../models/generated/tokenizer.js";
import { encodeHeader } from "../../../models/gguf/encode-header.js";
import { ggmlType, tensorBytes } from "../../../models/gguf/ggml-types.js";
import { readHeader } from "../../../models/gguf/reader.js";
import { fileSource } from "../../../models/gguf/source.js";
import { PER_LAYER_TABLE } from "../../../models/layout.js";
import { architectureModel } from "../every-architecture.js";
import { ngrams } from "./architectures.js";

const VOCABULARY = 320;

/** The keys and the tensor of an n-gram table of about that size, in q8_0, with 16 heads. */
export function hugeTable(width, bytes) {
  const type = ggmlType("q8_0").id;
  const [heads, columns] = [16, width / 16];
  const rowsPerHead = Math.ceil(bytes / heads / tensorBytes(type, [columns]));
  const keys = { ...ngrams([0], { heads, rowsPerHead }), embedding_length_per_layer_input: columns };
  return { keys, tensor: { name: PER_LAYER_TABLE, type, shape: [columns, heads * (rowsPerHead + 2 * heads)] } };
}

/** Writes a GGUF in which every tensor without `data` is a hole, and so takes no room on the disk. */
export function writeSparse(path, metadata, tensors) {
  const { header, tensors: placed, fileBytes } = encodeHeader(metadata, tensors);
  const file = openSync(path, "w");
  try {
    writeSync(file, header);
    for (const [at, { data }] of tensors.entries()) if (data) writeSync(file, data, 0, data.length, placed[at].offset);
    ftruncateSync(file, fileBytes);
  } finally {
    closeSync(file);
  }
}

/** Writes a small qwen4exp, with a tokenizer, whose n-gram table is `tableBytes` of zeros. */
export async function writeHugeTableModel(path, tableBytes) {
  const width = 512;
  const small = await architectureModel("qwen4exp", {
    ...hugeTable(width, 1e5).keys,
    vocab_size: VOCABULARY,
    embedding_length: width,
    "attention.key_length": 64,
    "attention.value_length": 64,
  });
  const [{ metadata, tensors }, bytes] = [await readHeader(await fileSource(small)), readFileSync(small)];
  const table = hugeTable(width, tableBytes);
  const withData = (tensor) => ({ ...tensor, data: bytes.subarray(tensor.offset, tensor.offset + tensor.bytes) });
  writeSparse(
    path,
    { ...metadata, ...architectureMetadata("qwen4exp", table.keys), ...tokenizerMetadata(VOCABULARY) },
    tensors.map((tensor) => (tensor.name === PER_LAYER_TABLE ? table.tensor : withData(tensor))),
  );
}
