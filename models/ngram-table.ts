import { TitanError } from "../core/errors.js";
import { type Metadata, meta, numberAt } from "./gguf/metadata.js";
import type { BlockRange } from "./outline.js";

/** The n-grams of one layer. A head hashes the last two or more tokens into a range of the table's rows. */
interface NgramLayer {
  index: number;
  /** For the token itself, the one before it, and so on. */
  multipliers: bigint[];
  heads: { tokens: number; firstRow: number; rows: bigint }[];
}

/** What the hash takes for a token, and for one that lies before the sequence's start. */
interface Codes {
  of(token: number): number;
  absent: number;
  /** Whether the token this far back counts as absent, along with those before it. */
  hides(code: number, back: number): boolean;
}

/** The two architectures that have such a table differ only in this. */
function codesOf(metadata: Metadata, architecture: string): Codes {
  if (architecture === "qwen4exp") {
    const end = numberAt(metadata, "qwen4exp.ple.eos_token_id") ?? 0;
    return { of: (token) => token, absent: end, hides: (code, back) => back > 0 && code === end };
  }
  if (architecture !== "deepseek41") {
    throw new TitanError("unsupported", `${architecture} cannot be cut into stages: Titan cannot hash its n-grams`, {
      hint: "Use --placement local, layers or striped.",
    });
  }
  const of = (token: number): number => numberAt(metadata, "deepseek41.engram.token_map", token) ?? -1;
  return { of, absent: of(numberAt(metadata, "deepseek41.engram.pad_token_id") ?? 0), hides: (code) => code === -1 };
}

/**
 * A table whose rows are chosen by hashes of the last few tokens. It can outweigh a worker's disk, so the coordinator
 * finds each step's rows as llama.cpp would, and sends those.
 */
export class NgramTable {
  /** How many of the tokens before a token its rows depend on. */
  readonly lookback: number;
  readonly #architecture: string;
  readonly #layers: NgramLayer[];
  readonly #codes: Codes;

  /** Call it only once llama.cpp has accepted the metadata. */
  constructor(metadata: Metadata, architecture: string) {
    const list = (key: string): bigint[] => [metadata[`${architecture}.ple.${key}`]?.value ?? []].flat().map(BigInt);
    const [size, perGram] = ["ngram_size", "heads_per_ngram"].map((key) => Number(list(key)[0])) as [number, number];
    const [multipliers, firstRows, rows] = [list("layer_multipliers"), list("head_offsets"), list("head_vocab_sizes")];
    const headCount = (size - 1) * perGram;
    this.lookback = size - 1;
    this.#architecture = architecture;
    this.#codes = codesOf(metadata, architecture);
    this.#layers = list("layers").map((index, at) => ({
      index: Number(index),
      multipliers: multipliers.slice(at * size, (at + 1) * size),
      heads: Array.from({ length: headCount }, (_, head) => ({
        tokens: 2 + Math.floor(head / perGram),
        firstRow: Number(firstRows[at * headCount + head]),
        rows: rows[at * headCount + head] as bigint,
      })),
    }));
  }

  #layersIn({ first, end }: BlockRange): NgramLayer[] {
    return this.#layers.filter(({ index }) => index >= first && index < end);
  }

  rowsPerToken(range: BlockRange): number {
    return this.#layersIn(range).flatMap(({ heads }) => heads).length;
  }

  /** The rows that the range reads for each of `tokens`. `before` ends with the sequence's tokens before them. */
  rowsOf(range: BlockRange, before: readonly number[], tokens: readonly number[]): number[] {
    const { of, absent, hides } = this.#codes;
    const layers = this.#layersIn(range);
    const codes = [...before.slice(-this.lookback), ...tokens].map(of);
    return tokens.flatMap((_, at) => {
      const last = codes.length - tokens.length + at;
      let hidden = false;
      const gram = Array.from({ length: this.lookback + 1 }, (_, back) => {
        const code = codes[last - back];
        hidden ||= code === undefined || hides(code, back);
        return BigInt(hidden ? absent : (code as number));
      });
      return layers.flatMap(({ multipliers, heads }) => {
        let hash = 0n;
        const hashes = gram.map((code, back) => {
          hash ^= BigInt.asUintN(64, code * (multipliers[back] as bigint));
          return hash;
        });
        return heads.map(
          ({ tokens: length, firstRow, rows }) => firstRow + Number((hashes[length - 1] as bigint) % rows),
        );
      });
    });
  }

  /**
   * A worker numbers a step's tokens from 0. With these keys, its own hash leads token after token through a table of
   * `rows` rows, in the order of `rowsOf`. Layers outside the range all read the first row.
   */
  onStage(range: BlockRange, maxTokens: number): { keys: Metadata; rows: number } {
    const stride = this.rowsPerToken(range);
    const own = this.#layersIn(range);
    const span = Math.max(2, stride * maxTokens);
    const multipliers = this.#layers.flatMap((layer) =>
      layer.multipliers.map((_, back) => (back === 0 && own.includes(layer) ? stride : 0)),
    );
    const firstRows = this.#layers.flatMap((layer) =>
      layer.heads.map((_, head) => (own.includes(layer) ? own.indexOf(layer) * layer.heads.length + head : 0)),
    );
    const keys = {
      "ple.layer_multipliers": meta.u64(multipliers),
      "ple.head_offsets": meta.u64(firstRows),
      "ple.head_vocab_sizes": meta.u64(firstRows.map(() => span)),
      "engram.token_map": meta.i32([...Array(maxTokens).keys()]),
      "engram.pad_token_id": meta.u32(0),
    };
    return {
      keys: Object.fromEntries(Object.entries(keys).map(([key, value]) => [`${this.#architecture}.${key}`, value])),
      rows: span + stride,
    };
  }
}
