import { createHash } from "node:crypto";

export interface Random {
  /** 32 of them, as a signed number. */
  bits(): number;
  below(limit: number): number;
  /** Uniform, with mean 0 and deviation 1. */
  centred(): number;
}

/** A xorshift generator whose stream depends only on `key`. */
export function seededRandom(...key: (string | number)[]): Random {
  let state = createHash("sha256").update(key.join("/")).digest().readInt32LE() || 1;
  const bits = (): number => {
    state ^= state << 13;
    state ^= state >>> 17;
    state ^= state << 5;
    return Math.imul(state, 0x2c1b3c6d);
  };
  return {
    bits,
    below: (limit) => (bits() >>> 1) % limit,
    centred: () => (bits() / 2 ** 31) * Math.sqrt(3),
  };
}

/** Seeded token ids. Greedy decoding of random weights loops, and so would use only a few experts. */
export function variedTokens(count: number, vocabulary: number, seed = 0): number[] {
  const random = seededRandom("tokens", seed);
  return Array.from({ length: count }, () => random.below(vocabulary));
}
