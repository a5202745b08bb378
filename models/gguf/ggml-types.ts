import { TitanError } from "../../core/errors.js";
import { LLAMA_RELEASE } from "../../native/locations.js";

/** For each type: ggml's number for it, the values in one block, and the bytes of one block. */
const TABLE = {
  f32: [0, 1, 4],
  f16: [1, 1, 2],
  q4_0: [2, 32, 18],
  q4_1: [3, 32, 20],
  q5_0: [6, 32, 22],
  q5_1: [7, 32, 24],
  q8_0: [8, 32, 34],
  q8_1: [9, 32, 36],
  q2_k: [10, 256, 84],
  q3_k: [11, 256, 110],
  q4_k: [12, 256, 144],
  q5_k: [13, 256, 176],
  q6_k: [14, 256, 210],
  q8_k: [15, 256, 292],
  iq2_xxs: [16, 256, 66],
  iq2_xs: [17, 256, 74],
  iq3_xxs: [18, 256, 98],
  iq1_s: [19, 256, 50],
  iq4_nl: [20, 32, 18],
  iq3_s: [21, 256, 110],
  iq2_s: [22, 256, 82],
  iq4_xs: [23, 256, 136],
  i8: [24, 1, 1],
  i16: [25, 1, 2],
  i32: [26, 1, 4],
  i64: [27, 1, 8],
  f64: [28, 1, 8],
  iq1_m: [29, 256, 56],
  bf16: [30, 1, 2],
  tq1_0: [34, 256, 54],
  tq2_0: [35, 256, 66],
  mxfp4: [39, 32, 17],
  nvfp4: [40, 64, 36],
  q1_0: [41, 128, 18],
  q2_0: [42, 64, 18],
  f8_e4m3: [43, 1, 1],
} as const;

export type GgmlTypeName = keyof typeof TABLE;

export interface GgmlType {
  id: number;
  name: GgmlTypeName;
  blockValues: number;
  blockBytes: number;
}

export const GGML_TYPES: readonly GgmlType[] = Object.entries(TABLE).map(([name, [id, blockValues, blockBytes]]) => ({
  id,
  name: name as GgmlTypeName,
  blockValues,
  blockBytes,
}));

/** Finds a type by ggml's number, or by its name in any letter case. */
export function findGgmlType(type: number | string): GgmlType | undefined {
  const wanted = typeof type === "string" ? type.toLowerCase() : type;
  return GGML_TYPES.find(({ id, name }) => id === wanted || name === wanted);
}

export function ggmlType(type: number | string): GgmlType {
  const found = findGgmlType(type);
  if (found) return found;
  throw new TitanError("unsupported", `llama.cpp ${LLAMA_RELEASE} has no tensor type ${type}`, {
    hint: "Choose another type, such as q8_0 or q4_k.",
  });
}

/** The size of a tensor. Its shape is in ggml's order: the length of a row comes first. */
export function tensorBytes(type: number | string, shape: readonly number[]): number {
  const { name, blockValues, blockBytes } = ggmlType(type);
  const [columns = 1, ...rest] = shape;
  if (columns % blockValues !== 0) {
    throw new TitanError("invalid_input", `a row of ${columns} values is not whole ${name} blocks of ${blockValues}`, {
      hint: "Choose a type with smaller blocks.",
    });
  }
  return rest.reduce((bytes, length) => bytes * length, (columns / blockValues) * blockBytes);
}
