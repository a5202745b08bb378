const single = new Float32Array(1);
const singleBits = new Uint32Array(single.buffer);

export function bfloatBits(value) {
  single[0] = value;
  return singleBits[0] >>> 16;
}

/** The f16 nearest to a value below 65504. */
export function halfBits(value) {
  const sign = bfloatBits(value) & 0x8000;
  const size = Math.abs(value);
  if (size < 2 ** -14) return sign | Math.round(size * 2 ** 24);
  return sign | ((((singleBits[0] & 0x7fffffff) + 0x1000) >>> 13) - (112 << 10));
}

export function halfValue(bits) {
  const [exponent, fraction] = [(bits >> 10) & 31, bits & 1023];
  const size = exponent === 0 ? fraction * 2 ** -24 : (1024 + fraction) * 2 ** (exponent - 25);
  return bits & 0x8000 ? -size : size;
}
