import { createHash } from "node:crypto";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { tensorBytes } from "../../../coordinator/models/gguf/ggml-types.js";
import { meta } from "../../../coordinator/models/gguf/metadata.js";
import { partPath } from "../../../coordinator/models/gguf/split.js";
import { writeGguf } from "../../../coordinator/models/gguf/writer.js";
import { cacheDir } from "../scratch.js";
import { seededRandom } from "./random.js";
import { randomValues } from "./random-blocks.js";

/** Raise this when the same description starts to give other bytes. */
const GENERATOR_VERSION = 1;

/** A tensor with more values than this is cut from a pool of as many, so that a huge model is written at disk speed. */
const POOL_VALUES = 1 << 22;

/** A whole number of blocks in every type. */
const GRAIN = 256;

/** Keeps activations near 1, routing decisive, and the experts louder than attention. */
function distribution(name, shape) {
  if (name.endsWith("ssm_a")) return { mean: -1, deviation: 0.2 };
  if (/norm[^.]*\.weight$|scale(\.weight)?$|^rope_/.test(name)) return { mean: 1, deviation: 0.2 };
  if (name.includes("exp_probs_b")) return { deviation: 0.05 };
  if (name.endsWith(".bias") || shape.length === 1) return { deviation: 0.2 };
  if (name === "token_embd.weight") return { deviation: 1 };
  const gain = /^output\.|ffn_gate_inp\.|ffn_down_exps/.test(name) ? 2 : /attn_output|ffn_down/.test(name) ? 0.5 : 1;
  return { deviation: gain / Math.sqrt(shape[0]) };
}

function filler(seed) {
  const pools = new Map();
  return async ({ name, type, shape, zeroRows = 0, values }, push) => {
    const random = seededRandom(seed, name);
    const bytesOf = (count) => tensorBytes(type, [count]);
    await push(Buffer.alloc(zeroRows * bytesOf(shape[0])));
    let left = shape.reduce((product, length) => product * length) - zeroRows * shape[0];
    if (left <= POOL_VALUES) return push(randomValues({ type, ...values }, left, random));

    const key = JSON.stringify([type, values]);
    if (!pools.has(key)) pools.set(key, randomValues({ type, ...values }, POOL_VALUES, seededRandom(seed, key)));
    // Each piece starts with fresh values and is at most one expert, so that no two experts share a hash.
    const pieceValues = Math.min(POOL_VALUES / 2, shape[0] * (shape[1] ?? 1));
    for (; left > 0; left -= pieceValues) {
      const count = Math.min(left, pieceValues);
      const fresh = Math.min(count, GRAIN);
      const start = bytesOf(GRAIN * random.below(POOL_VALUES / 2 / GRAIN));
      await push(randomValues({ type, ...values }, fresh, random));
      await push(pools.get(key).subarray(start, start + bytesOf(count - fresh)));
    }
  };
}

function splitInto(parts, emptyFirstPart, metadata, tensors) {
  if (parts === 1) return [{ metadata, tensors }];
  const skipped = emptyFirstPart ? 1 : 0;
  const boundary = (part) => Math.round((Math.max(0, part - skipped) * tensors.length) / (parts - skipped));
  return Array.from({ length: parts }, (_, part) => ({
    metadata: {
      ...(part === 0 ? metadata : { "general.alignment": metadata["general.alignment"] }),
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
export async function randomModel(label, metadata, infos, { seed = 1, parts = 1, emptyFirstPart, folder } = {}) {
  const tensors = infos.map((info) => ({ ...info, values: distribution(info.name, info.shape) }));
  const files = splitInto(emptyFirstPart ? Math.max(2, parts) : parts, emptyFirstPart, metadata, tensors);
  const description = JSON.stringify([GENERATOR_VERSION, seed, files]);
  const key = createHash("sha256").update(description).digest("hex").slice(0, 12);
  const prefix = join(folder ?? cacheDir("generated"), `${label}-${key}`);
  const paths = files.map((_, part) => (files.length > 1 ? partPath(prefix, part, files.length) : `${prefix}.gguf`));
  const fill = filler(seed);
  for (const [part, path] of paths.entries()) {
    if (!existsSync(path)) await writeGguf(path, files[part].metadata, files[part].tensors, fill);
  }
  return paths[0];
}

/** Metadata for an architecture, from short keys. A plain number, or an array of them, is a u32. */
export function architectureMetadata(architecture, keys) {
  const entries = Object.entries(keys)
    .filter(([, value]) => value !== undefined)
    .map(([key, value]) => [`${architecture}.${key}`, value.type ? value : meta.u32(value)]);
  return { "general.architecture": meta.string(architecture), ...Object.fromEntries(entries) };
}
