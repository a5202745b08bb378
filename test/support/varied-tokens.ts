import { seededRandom } from "./generated/random.js";

/** Seeded token ids. Greedy decoding of random weights loops, and so would use only a few experts. */
export function variedTokens(count, vocabulary, seed = 0) {
  const random = seededRandom("tokens", seed);
  return Array.from({ length: count }, () => random.below(vocabulary));
}
