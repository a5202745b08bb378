import { TitanError } from "../../core/errors.js";
import type { StoredTensor } from "./format.js";
import { type Metadata, numberAt } from "./metadata.js";
import type { GgufHeader } from "./reader.js";

const PART_NAME = /^(.*)-(\d{5})-of-(\d{5})\.gguf$/s;
const SAME_DOWNLOAD = "Put every part of one download in the same folder, under its original name.";

/** The name that llama.cpp expects for a part. `index` counts from 0. */
export function partPath(prefix: string, index: number, count: number): string {
  const digits = (value: number): string => String(value).padStart(5, "0");
  return `${prefix}-${digits(index + 1)}-of-${digits(count)}.gguf`;
}

/** The names of all parts in order, from the name of any one. Any other name gives only itself. */
export function partPaths(path: string): string[] {
  const [, prefix = "", number, total] = PART_NAME.exec(path) ?? [];
  const count = Number(total);
  if (!(Number(number) >= 1 && Number(number) <= count)) return [path];
  return Array.from({ length: count }, (_, index) => partPath(prefix, index, count));
}

export function partCount(metadata: Metadata): number {
  return numberAt(metadata, "split.count") || 1;
}

export function missingPart(path: string, index: number, count: number): TitanError {
  return new TitanError("not_found", `part ${index + 1} of ${count} of the model is missing: ${path}`, {
    hint: SAME_DOWNLOAD,
  });
}

function mismatched(message: string): TitanError {
  return new TitanError("invalid_input", message, { hint: SAME_DOWNLOAD });
}

/** The tensors of all parts, given in order, once it is clear that they make one whole model. */
export function joinParts(parts: readonly (GgufHeader & { path: string })[]): (StoredTensor & { file: number })[] {
  const tensors = new Map<string, StoredTensor & { file: number }>();
  const statedTotal = ({ metadata }: GgufHeader): number | undefined => numberAt(metadata, "split.tensors.count");
  const total = parts[0] && statedTotal(parts[0]);
  for (const [file, part] of parts.entries()) {
    const index = numberAt(part.metadata, "split.no") ?? 0;
    const count = partCount(part.metadata);
    if (index !== file || count !== parts.length) {
      const wanted = parts.length > 1 ? `not part ${file + 1} of ${parts.length}` : "but its name leads to no others";
      throw mismatched(`${part.path} is part ${index + 1} of ${count} of a model, ${wanted}`);
    }
    if ((statedTotal(part) ?? total) !== total) {
      throw mismatched(`${part.path} is part of a model with ${statedTotal(part)} tensors, not ${total} as in part 1`);
    }
    for (const tensor of part.tensors) {
      const earlier = tensors.get(tensor.name);
      if (earlier) throw mismatched(`${part.path} repeats ${tensor.name}, which part ${earlier.file + 1} holds`);
      tensors.set(tensor.name, { ...tensor, file });
    }
  }
  if (parts.length > 1 && total !== undefined && total !== tensors.size) {
    throw mismatched(`the parts of ${parts[0]?.path} hold ${tensors.size} tensors, but the model has ${total}`);
  }
  return [...tensors.values()];
}
