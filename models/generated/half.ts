const single = new Float32Array(1);
const view = new Uint32Array(single.buffer);

function singleBits(value: number): number {
  single[0] = value;
  return view[0] as number;
}

export function bfloatBits(value: number): number {
  return singleBits(value) >>> 16;
}

/** The f16 nearest to a value below 65504. */
export function halfBits(value: number): number {
  const sign = bfloatBits(value) & 0x8000;
  const size = Math.abs(value);
  if (size < 2 ** -14) return sign | Math.round(size * 2 ** 24);
  return sign | ((((singleBits(value) & 0x7fffffff) + 0x1000) >>> 13) - (112 << 10));
}

export function halfValue(bits: number): number {
  const [exponent, fraction] = [(bits >> 10) & 31, bits & 1023];
  const size = exponent === 0 ? fraction * 2 ** -24 : (1024 + fraction) * 2 ** (exponent - 25);
  return bits & 0x8000 ? -size : size;
}
