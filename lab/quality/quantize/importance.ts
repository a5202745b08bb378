import { TitanError } from "../../../core/errors.js";
import { MAGIC } from "../../../models/gguf/format.js";
import { ggmlType } from "../../../models/gguf/ggml-types.js";
import { readHeader } from "../../../models/gguf/reader.js";
import { type ByteSource, fileSource } from "../../../models/gguf/source.js";
import { targetOf } from "./target-types.js";
import { classOf } from "./tensor-classes.js";
import type { VariantTensor } from "./variant.js";

const MAX_NAME_BYTES = 256;
const MAKE_ONE = "Make one for this model with llama.cpp's llama-imatrix.";

/** Sums of squared activations for each column of each of a tensor's matrices, and how many went into them. */
interface Entry {
  sumsAt: number;
  values: number;
  counts: Float32Array;
}

function faulty(source: ByteSource, reason: string): TitanError {
  return new TitanError("invalid_input", `the importance matrix ${source.path} ${reason}`, { hint: MAKE_ONE });
}

async function readBytes(source: ByteSource, offset: number, length: number): Promise<Uint8Array<ArrayBuffer>> {
  if (length < 0 || offset + length > source.bytes) throw faulty(source, "is cut off, or is some other kind of file");
  return new Uint8Array(await source.read(offset, length));
}

async function readFloats(source: ByteSource, offset: number, count: number): Promise<Float32Array> {
  return new Float32Array((await readBytes(source, offset, 4 * count)).buffer);
}

async function ggufEntries(source: ByteSource): Promise<Map<string, Entry>> {
  const floats = (await readHeader(source)).tensors.filter(({ type }) => type === ggmlType("f32").id);
  const byName = new Map(floats.map((tensor) => [tensor.name, tensor]));
  const entries = new Map<string, Entry>();
  for (const sums of floats.filter(({ name }) => name.endsWith(".in_sum2"))) {
    const name = sums.name.replace(/\.in_sum2$/, "");
    const stored = byName.get(`${name}.counts`);
    if (!stored || sums.bytes % stored.bytes !== 0) throw faulty(source, `lacks the counts of ${name}`);
    const counts = await readFloats(source, stored.offset, stored.bytes / 4);
    entries.set(name, { sumsAt: sums.offset, values: sums.bytes / 4, counts });
  }
  return entries;
}

/** The older .dat form: a count of entries, each with its name, its calls and its values. */
async function legacyEntries(source: ByteSource): Promise<Map<string, Entry>> {
  let offset = 0;
  const take = async (length: number): Promise<Buffer> => {
    offset += length;
    return Buffer.from(await readBytes(source, offset - length, length));
  };
  const integer = async (): Promise<number> => (await take(4)).readUInt32LE();
  const entries = new Map<string, Entry>();
  for (let left = await integer(); left > 0; left--) {
    const nameBytes = await integer();
    if (nameBytes === 0 || nameBytes > MAX_NAME_BYTES) throw faulty(source, "is not in either of llama.cpp's formats");
    const name = (await take(nameBytes)).toString();
    const counts = Float32Array.of(Math.max(1, await integer()));
    const values = await integer();
    entries.set(name, { sumsAt: offset, values, counts });
    offset += 4 * values;
  }
  await take(0);
  return entries;
}

/** What llama-imatrix writes, as GGUF or in its older form. A tensor's values are read when they are needed. */
export class ImportanceMatrix {
  readonly #source: ByteSource;
  readonly #entries: Map<string, Entry>;

  private constructor(source: ByteSource, entries: Map<string, Entry>) {
    this.#source = source;
    this.#entries = entries;
  }

  static async open(path: string): Promise<ImportanceMatrix> {
    const source = await fileSource(path).catch((cause: unknown) => {
      if (!(cause instanceof TitanError)) throw cause;
      throw new TitanError("not_found", `there is no importance matrix at ${path}`, { hint: "Check the path.", cause });
    });
    const isGguf = Buffer.from(await readBytes(source, 0, MAGIC.length)).toString() === MAGIC;
    const entries = await (isGguf ? ggufEntries(source) : legacyEntries(source));
    if (entries.size === 0) throw faulty(source, "has no entries");
    return new ImportanceMatrix(source, entries);
  }

  /** Throws if the entry is for a tensor of another shape. */
  covers(tensor: VariantTensor): boolean {
    const entry = this.#entries.get(tensor.name);
    const [columns = 1, , matrices = 1] = tensor.shape;
    if (!entry || entry.values === columns * matrices) return entry !== undefined;
    if (classOf(tensor) === "embeddings") return false;
    throw faulty(this.#source, `has ${entry.values} values for ${tensor.name}, which needs ${columns * matrices}`);
  }

  /** A value for each column of each matrix. In an expert that the calibration text never used, all count alike. */
  async read(tensor: VariantTensor): Promise<Float32Array | undefined> {
    if (!this.covers(tensor)) return undefined;
    const { sumsAt, values, counts } = this.#entries.get(tensor.name) as Entry;
    const means = (await readFloats(this.#source, sumsAt, values)).map((sum, at) => {
      const count = counts[Math.floor((at * counts.length) / values)] ?? 0;
      return count > 0 ? sum / count : 1;
    });
    if (means.every((mean) => mean >= 0 && mean < Infinity)) return means;
    throw faulty(this.#source, `has a value for ${tensor.name} that is negative or not finite`);
  }

  /** Refuses, before any work, a matrix of another model and a type that cannot do without one. */
  static check(matrix: ImportanceMatrix | undefined, tensors: readonly VariantTensor[]): void {
    const covered = new Set(tensors.filter((tensor) => matrix?.covers(tensor)));
    if (matrix && covered.size === 0) throw faulty(matrix.#source, "names no tensor of this model");
    const bare = tensors.find((t) => t.type !== t.source.type && targetOf(t.type)?.needsImportance && !covered.has(t));
    if (!bare) return;
    const lack = matrix ? `${matrix.#source.path} has no entry for it` : "none is given";
    const message = `${bare.name} needs an importance matrix to become ${ggmlType(bare.type).name}, and ${lack}`;
    throw new TitanError("invalid_input", message, {
      hint: `Give ${classOf(bare)} a type such as q2_k, or pass --imatrix. ${MAKE_ONE}`,
    });
  }
}
