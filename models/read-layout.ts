import { resolve } from "node:path";
import { TitanError } from "../core/errors.js";
import { describeModel } from "./gguf/describe-model.js";
import { encodeHeader } from "./gguf/encode-header.js";
import type { TensorInfo } from "./gguf/format.js";
import type { Metadata } from "./gguf/metadata.js";
import { type GgufHeader, readHeader } from "./gguf/reader.js";
import { type ByteSource, fileSource } from "./gguf/source.js";
import { joinParts, missingPart, partCount, partPaths } from "./gguf/split.js";
import type { ModelLayout } from "./layout.js";

type Part = GgufHeader & { path: string; bytes: number };

async function readPart(source: ByteSource): Promise<Part> {
  return { ...(await readHeader(source)), path: source.path, bytes: source.bytes };
}

function describeParts(parts: readonly Part[]): ModelLayout {
  const files = parts.map(({ path, bytes }) => ({ path, bytes }));
  return describeModel(parts[0]?.metadata ?? {}, joinParts(parts), files);
}

/** The layout of a local GGUF, named by any of its parts. Its paths are absolute; llama.cpp loads `files[0]`. */
export async function readLayout(path: string): Promise<ModelLayout> {
  const named = await readPart(await fileSource(resolve(path)));
  const paths = partCount(named.metadata) > 1 ? partPaths(named.path) : [named.path];
  const parts: Part[] = [];
  for (const [index, sibling] of paths.entries()) {
    const source = await fileSource(sibling).catch((error: unknown) => {
      const absent = error instanceof TitanError && error.code === "not_found";
      throw absent ? missingPart(sibling, index, paths.length) : error;
    });
    parts.push(sibling === named.path ? named : await readPart(source));
  }
  return describeParts(parts);
}

/** The layout of a GGUF anywhere, given all of its parts in order. Only their headers are read. */
export async function layoutFromParts(sources: readonly ByteSource[]): Promise<ModelLayout> {
  const parts: Part[] = [];
  for (const source of sources) parts.push(await readPart(source));
  return describeParts(parts);
}

/** The layout that a model will have once `writeGguf` has written it to `path`. */
export function layoutFromTensors(
  metadata: Metadata,
  tensors: readonly TensorInfo[],
  path: string = "model.gguf",
): ModelLayout {
  const encoded = encodeHeader(metadata, tensors);
  return describeParts([{ ...encoded, metadata, path, bytes: encoded.fileBytes }]);
}
