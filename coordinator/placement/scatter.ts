function mix(value: number): number {
  let bits = Math.imul(value ^ (value >>> 16), 0x85ebca6b);
  bits = Math.imul(bits ^ (bits >>> 13), 0xc2b2ae35);
  return bits ^ (bits >>> 16);
}

/** A number between 0 and 1 that looks random, and is the same for the same integers on every machine. */
export function scatter(seed: number, first: number, second: number): number {
  return ((mix(mix(mix(seed + 0x9e3779b9) + first) + second) >>> 0) + 0.5) / 2 ** 32;
}

export function seedOf(text: string): number {
  return [...text].reduce((seed, character) => mix(seed + (character.codePointAt(0) ?? 0)), 1);
}
