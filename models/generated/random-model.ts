import { createHash } from "node:crypto";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { tensorBytes } from "../gguf/ggml-types.js";
import { type Metadata, type MetadataValue, meta } from "../gguf/metadata.js";
import { partPath } from "../gguf/split.js";
import { type PushChunk, writeGguf } from "../gguf/writer.js";
import { seededRandom } from "./random.js";
import { type Distribution, randomValues } from "./random-blocks.js";

export interface RandomTensor {
  name: string;
  type: number;
  shape: number[];
  /** This many rows at the start hold zeros. */
  zeroRows?: number;
}

export interface FileOptions {
  folder: string;
  seed?: number;
  /** Splits the model into this many files. */
  parts?: number;
  emptyFirstPart?: boolean;
}

export type ShortKeys = Record<string, number | number[] | MetadataValue | undefined>;

type Drawn = RandomTensor & { values: Distribution };

/** Raise this when the same description starts to give other bytes. */
const GENERATOR_VERSION = 1;

/** A tensor with more values than this is cut from a pool of as many, so that a huge model is written at disk speed. */
const POOL_VALUES = 1 << 22;

/** A whole number of blocks in every type. */
const GRAIN = 256;

/** Keeps activations near 1, routing decisive, and the experts louder than attention. */
function distribution(name: string, shape: number[]): Distribution {
  if (name.endsWith("ssm_a")) return { mean: -1, deviation: 0.2 };
  if (/norm[^.]*\.weight$|scale(\.weight)?$|^rope_/.test(name)) return { mean: 1, deviation: 0.2 };
  if (name.includes("exp_probs_b")) return { deviation: 0.05 };
  if (name.endsWith(".bias") || shape.length === 1) return { deviation: 0.2 };
  if (name === "token_embd.weight") return { deviation: 1 };
  const gain = /^output\.|ffn_gate_inp\.|ffn_down_exps/.test(name) ? 2 : /attn_output|ffn_down/.test(name) ? 0.5 : 1;
  return { deviation: gain / Math.sqrt(shape[0] ?? 1) };
}

function filler(seed: number): (tensor: Drawn, push: PushChunk) => Promise<void> {
  const pools = new Map<string, Buffer>();
  return async ({ name, type, shape, zeroRows = 0, values }, push) => {
    const random = seededRandom(seed, name);
    const [columns = 1, rows = 1] = shape;
    const bytesOf = (count: number): number => tensorBytes(type, [count]);
    await push(Buffer.alloc(zeroRows * bytesOf(columns)));
    let left = shape.reduce((product, length) => product * length) - zeroRows * columns;
    if (left <= POOL_VALUES) return push(randomValues({ type, ...values }, left, random));

    const key = JSON.stringify([type, values]);
    const pool = pools.get(key) ?? randomValues({ type, ...values }, POOL_VALUES, seededRandom(seed, key));
    pools.set(key, pool);
    // Each piece starts with fresh values and is at most one expert, so that no two experts share a hash.
    const pieceValues = Math.min(POOL_VALUES / 2, columns * rows);
    for (; left > 0; left -= pieceValues) {
      const count = Math.min(left, pieceValues);
      const fresh = Math.min(count, GRAIN);
      const start = bytesOf(GRAIN * random.below(POOL_VALUES / 2 / GRAIN));
      await push(randomValues({ type, ...values }, fresh, random));
      await push(pool.subarray(start, start + bytesOf(count - fresh)));
    }
  };
}

function splitInto(
  parts: number,
  emptyFirstPart: boolean,
  metadata: Metadata,
  tensors: Drawn[],
): { metadata: Metadata; tensors: Drawn[] }[] {
  if (parts === 1) return [{ metadata, tensors }];
  const skipped = emptyFirstPart ? 1 : 0;
  const boundary = (part: number): number =>
    Math.round((Math.max(0, part - skipped) * tensors.length) / (parts - skipped));
  const alignment = metadata["general.alignment"];
  return Array.from({ length: parts }, (_, part) => ({
    metadata: {
      ...(part === 0 ? metadata : alignment && { "general.alignment": alignment }),
      "split.no": meta.u16(part),
      "split.count": meta.u16(parts),
      "split.tensors.count": meta.i32(tensors.length),
    },
    tensors: tensors.slice(boundary(part), boundary(part + 1)),
  }));
}

/**
 * Writes a GGUF with random weights, unless it is there already, and returns the path of its first part. A tensor's
 * values depend only on the seed and on its name, type and shape. Processes that race write the same bytes atomically.
 */
export async function randomModel(
  label: string,
  metadata: Metadata,
  infos: RandomTensor[],
  { seed = 1, parts = 1, emptyFirstPart = false, folder }: FileOptions,
): Promise<string> {
  const tensors = infos.map((info) => ({ ...info, values: distribution(info.name, info.shape) }));
  const files = splitInto(emptyFirstPart ? Math.max(2, parts) : parts, emptyFirstPart, metadata, tensors);
  const description = JSON.stringify([GENERATOR_VERSION, seed, files], (_, value) =>
    typeof value === "bigint" ? String(value) : value,
  );
  const key = createHash("sha256").update(description).digest("hex").slice(0, 12);
  const prefix = join(folder, `${label}-${key}`);
  const pathOf = (part: number): string => (files.length > 1 ? partPath(prefix, part, files.length) : `${prefix}.gguf`);
  const fill = filler(seed);
  for (const [part, file] of files.entries()) {
    if (!existsSync(pathOf(part))) await writeGguf(pathOf(part), file.metadata, file.tensors, fill);
  }
  return pathOf(0);
}

/** Metadata for an architecture, from short keys. A plain number, or an array of them, is a u32. */
export function architectureMetadata(architecture: string, keys: ShortKeys): Metadata {
  const entries = Object.entries(keys)
    .filter(([, value]) => value !== undefined)
    .map(([key, value]) => [
      `${architecture}.${key}`,
      typeof value === "number" || Array.isArray(value) ? meta.u32(value) : value,
    ]);
  return { "general.architecture": meta.string(architecture), ...Object.fromEntries(entries) };
}
