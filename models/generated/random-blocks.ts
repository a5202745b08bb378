import { ggmlType } from "../gguf/ggml-types.js";
import { bfloatBits, halfBits } from "./half.js";
import type { Random } from "./random.js";

export interface Distribution {
  mean?: number;
  deviation: number;
}

interface BlockRecipe {
  spread: number;
  setScale(data: Buffer, at: number, scale: number): void;
  validByte?(byte: number): number;
}

/**
 * A block of random bytes has a deviation of `spread` when its f16 scale, at `offset`, is 1. Some types follow the
 * scale with an f16 minimum; `centre` times the scale gives those a mean of 0.
 */
const scaled = (offset: number, spread: number, centre = 0): BlockRecipe => ({
  spread,
  setScale(data, at, scale) {
    data.writeUInt16LE(halfBits(scale), at + offset);
    if (centre) data.writeUInt16LE(halfBits(scale * centre), at + offset + 2);
  },
});

/** Each type's way to turn random bytes into a valid block of a wanted size. */
const BLOCKS: Record<string, BlockRecipe> = {
  q4_0: scaled(0, 4.6),
  q4_1: scaled(0, 4.6, -7.5),
  q5_0: scaled(0, 9.2),
  q5_1: scaled(0, 9.2, -15.5),
  // Quantisers never write -128, which kernels cannot negate.
  q8_0: { ...scaled(0, 74), validByte: (byte) => (byte === 0x80 ? 0 : byte) },
  q2_k: scaled(80, 14, 1.5),
  q3_k: scaled(108, 43),
  q4_k: scaled(0, 258, 7.5),
  q5_k: scaled(0, 527, 15.5),
  q6_k: scaled(208, 1366),
  iq1_s: scaled(0, 7.5),
  iq1_m: {
    spread: 7.5,
    setScale(data, at, scale) {
      // The f16 is spread over the top four bits of four 16-bit words.
      for (let i = 0; i < 4; i++) {
        const byte = at + 49 + 2 * i;
        data[byte] = (data.readUInt8(byte) & 15) | (((halfBits(scale) >> (4 * i)) & 15) << 4);
      }
    },
  },
  iq2_xxs: scaled(0, 55),
  iq2_xs: scaled(0, 57),
  iq2_s: scaled(0, 58),
  iq3_xxs: scaled(0, 150),
  iq3_s: scaled(0, 145),
  iq4_nl: scaled(0, 68),
  iq4_xs: scaled(0, 1260),
  tq1_0: scaled(52, 0.82),
  // Each pair of bits is 0, 1 or 2.
  tq2_0: { ...scaled(64, 0.87), validByte: (byte) => byte & ~((byte & 0xaa) >> 1) },
  q1_0: scaled(0, 1),
  q2_0: scaled(0, 1.2),
  mxfp4: {
    spread: 2.9,
    setScale: (data, at, scale) => data.writeUInt8(127 + Math.round(Math.log2(Math.abs(scale))), at),
  },
  nvfp4: {
    spread: 2.9,
    // An unsigned E4M3 is the top of an f16 that is 256 times smaller.
    setScale: (data, at, scale) => data.fill(Math.max(1, halfBits(Math.abs(scale) / 256) >> 7), at, at + 4),
  },
};

const FLOATS: Record<string, (count: number, draw: () => number) => ArrayBufferView> = {
  f32: (count, draw) => new Float32Array(count).map(draw),
  f16: (count, draw) => new Uint16Array(count).map(() => halfBits(draw())),
  bf16: (count, draw) => new Uint16Array(count).map(() => bfloatBits(draw())),
};

/** Every type that weights can have. The others hold indices, or activations on their way into a kernel. */
export const WEIGHT_TYPES: string[] = [...Object.keys(FLOATS), ...Object.keys(BLOCKS)];

/** `count` random values, encoded as `type`. Only floating-point types can have a mean other than 0. */
export function randomValues(
  { type, mean = 0, deviation }: Distribution & { type: number },
  count: number,
  random: Random,
): Buffer {
  const { name, blockValues, blockBytes } = ggmlType(type);
  const [floats, block] = [FLOATS[name], BLOCKS[name]];
  if (floats) return Buffer.from(floats(count, () => mean + deviation * random.centred()).buffer);
  if (!block) throw new Error(`weights cannot be ${name}`);
  const { spread, setScale, validByte } = block;
  const bytes = (count / blockValues) * blockBytes;
  const data = Buffer.from(new Int32Array(Math.ceil(bytes / 4)).map(random.bits).buffer, 0, bytes);
  if (validByte) for (let i = 0; i < bytes; i++) data[i] = validByte(data[i] as number);
  for (let at = 0; at < bytes; at += blockBytes) {
    const sign = random.bits() < 0 ? -1 : 1;
    setScale(data, at, (sign * (1 + 0.15 * random.centred()) * deviation) / spread);
  }
  return data;
}
