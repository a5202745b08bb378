import { LOOKUP_TABLE } from "../native/stage.js";
import { type EncodedHeader, encodeHeader } from "./gguf/encode-header.js";
import { ALIGNMENT_KEY, IMPLIED_ALIGNMENT, type StoredTensor } from "./gguf/format.js";
import { type Metadata, meta, numberAt } from "./gguf/metadata.js";
import { readHeader } from "./gguf/reader.js";
import { fileSource } from "./gguf/source.js";
import { joinParts } from "./gguf/split.js";
import { type ModelLayout, PER_LAYER_TABLE } from "./layout.js";
import { NgramTable } from "./ngram-table.js";

export type FileTensor = StoredTensor & { file: number };

export interface BlockRange {
  first: number;
  end: number;
}

/** The other tensors with a row for each token of the vocabulary. */
const OUTPUT_TABLE = /^output\.|nextn\.(embed_tokens|shared_head_head)\./;

function blockOf(name: string): number | undefined {
  const digits = /^blk\.(\d+)\./.exec(name)?.[1];
  return digits === undefined ? undefined : Number(digits);
}

/** Every tensor of a model, and what a stage needs of them. */
export class ModelOutline {
  /** Absent unless some rows are looked up by more than the token. */
  readonly ngrams: { table: NgramTable; tensor: FileTensor } | undefined;
  readonly #layout: ModelLayout;
  readonly #metadata: Metadata;
  readonly #tensors: FileTensor[];
  readonly #vocabulary: number;

  private constructor(layout: ModelLayout, metadata: Metadata, tensors: FileTensor[]) {
    this.#layout = layout;
    this.#metadata = metadata;
    this.#tensors = tensors;
    this.#vocabulary = tensors.find(({ name }) => name === "token_embd.weight")?.shape[1] ?? 0;
    const tensor = tensors.find(({ name }) => name === PER_LAYER_TABLE);
    if (tensor && `${layout.architecture}.ple.layers` in metadata) {
      this.ngrams = { table: new NgramTable(metadata, layout.architecture), tensor };
    }
  }

  static async read(layout: ModelLayout): Promise<ModelOutline> {
    const parts = [];
    for (const { path } of layout.files) parts.push({ ...(await readHeader(await fileSource(path))), path });
    return new ModelOutline(layout, parts[0]?.metadata ?? {}, joinParts(parts));
  }

  /** The file's blocks, those that inference skips included. */
  get storedBlocks(): number {
    return numberAt(this.#metadata, `${this.#layout.architecture}.block_count`) ?? this.#layout.blockCount;
  }

  /** A table that is indexed by neither the token nor its n-grams, so that a stage cannot be sent its rows. */
  get oddTable(): string | undefined {
    return this.lookupTables({ first: 0, end: Infinity }).find(({ shape }) => shape[1] !== this.#vocabulary)?.name;
  }

  #within({ first, end }: BlockRange): FileTensor[] {
    return this.#tensors.filter(({ name }) => {
      const block = blockOf(name);
      return block === undefined ? !name.startsWith("output") : block >= first && block < end;
    });
  }

  /** The tables with a row for each token, which travels with it. */
  lookupTables(range: BlockRange): FileTensor[] {
    return this.#within(range).filter((tensor) => LOOKUP_TABLE.test(tensor.name) && tensor !== this.ngrams?.tensor);
  }

  /** What a worker's stage stores besides its experts. */
  denseTensors(range: BlockRange): FileTensor[] {
    const experts = new Set(this.#layout.layers.flatMap(({ parts }) => parts.map(({ name }) => name)));
    return this.#within(range).filter(({ name }) => !experts.has(name) && !LOOKUP_TABLE.test(name));
  }

  /** The model as one file with no tokenizer, and a vocabulary of `rows` tokens. */
  stageHeader(range: BlockRange, rows: number): EncodedHeader {
    const ngrams = this.ngrams?.table.onStage(range, rows);
    const kept = Object.entries(this.#metadata).filter(([key]) => !/^(tokenizer|split)\./.test(key));
    const metadata = {
      ...Object.fromEntries(kept),
      ...ngrams?.keys,
      [ALIGNMENT_KEY]: meta.u32(IMPLIED_ALIGNMENT),
      "tokenizer.ggml.model": meta.string("no_vocab"),
      [`${this.#layout.architecture}.vocab_size`]: meta.u32(rows),
    };
    const shortened = (tensor: FileTensor): FileTensor =>
      LOOKUP_TABLE.test(tensor.name) || OUTPUT_TABLE.test(tensor.name)
        ? { ...tensor, shape: tensor.shape.with(-1, ngrams && tensor.name === PER_LAYER_TABLE ? ngrams.rows : rows) }
        : tensor;
    return encodeHeader(metadata, this.#tensors.map(shortened));
  }
}
