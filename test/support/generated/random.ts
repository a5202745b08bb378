import { createHash } from "node:crypto";

/** A xorshift generator whose stream depends only on `key`. */
export function seededRandom(...key) {
  let state = createHash("sha256").update(key.join("/")).digest().readInt32LE() || 1;
  const bits = () => {
    state ^= state << 13;
    state ^= state >>> 17;
    state ^= state << 5;
    return Math.imul(state, 0x2c1b3c6d);
  };
  return {
    bits,
    below: (limit) => (bits() >>> 1) % limit,
    /** Uniform, with mean 0 and deviation 1. */
    centred: () => (bits() / 2 ** 31) * Math.sqrt(3),
  };
}
