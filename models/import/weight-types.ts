import { TitanError } from "../../core/errors.js";
import { type GgmlTypeName, ggmlType } from "../gguf/ggml-types.js";
import type { MappedTensor } from "./mapping.js";

/** For each type: its `general.file_type`, and for those with blocks of 256 the type for rows that do not fit them. */
export const WEIGHT_TYPES = {
  f32: { fileType: 0 },
  f16: { fileType: 1 },
  bf16: { fileType: 32 },
  q8_0: { fileType: 7 },
  q6_k: { fileType: 18, fallback: "q8_0" },
  q5_k: { fileType: 16, fallback: "q5_1" },
  q5_1: { fileType: 9 },
  q5_0: { fileType: 8 },
  q4_k: { fileType: 14, fallback: "q5_0" },
  q4_1: { fileType: 3 },
  q4_0: { fileType: 2 },
  iq4_nl: { fileType: 25 },
  iq4_xs: { fileType: 30, fallback: "iq4_nl" },
  q3_k: { fileType: 11, fallback: "q4_0" },
  q2_k: { fileType: 10, fallback: "q4_0" },
} as const;

export type ImportType = keyof typeof WEIGHT_TYPES;
export const IMPORT_TYPES = Object.keys(WEIGHT_TYPES) as ImportType[];
export const DEFAULT_TYPE: ImportType = "q8_0";

const MXFP4_FILE_TYPE = 38;

/**
 * What a conversion is called: its type; `mlx` where each tensor keeps the precision that MLX gave it; or `mxfp4` where
 * the MXFP4 weights are kept and the others get the default type.
 */
export type Conversion = ImportType | "mlx" | "mxfp4";

/** Takes any letter case, and llama.cpp's recipe names such as Q4_K_M for their main type. */
export function canonicalType(text: string): string {
  return text
    .trim()
    .toLowerCase()
    .replace(/_k_[sml]$/, "_k")
    .replace(/^fp/, "f");
}

export function parseConversion(text: string): Conversion {
  const name = canonicalType(text);
  if (name === "mlx" || name === "mxfp4" || Object.hasOwn(WEIGHT_TYPES, name)) return name as Conversion;
  throw new TitanError("invalid_input", `Titan cannot import to the type ${JSON.stringify(text)}`, {
    hint: `Choose from ${IMPORT_TYPES.join(", ")}.`,
  });
}

export function fileTypeOf(type: number): number {
  const { name } = ggmlType(type);
  return name === "mxfp4" ? MXFP4_FILE_TYPE : WEIGHT_TYPES[name as ImportType].fileType;
}

function bitsOf(type: GgmlTypeName): number {
  const { blockBytes, blockValues } = ggmlType(type);
  return (8 * blockBytes) / blockValues;
}

export function isMxfp4({ runs, edit }: MappedTensor): boolean {
  return !edit && runs.every(({ weight }) => weight.scaled?.bits === 4);
}

/** The smallest type that holds MLX's codes as they are. Where there is none, Q8_0 comes closest. */
function keepingType({ runs, edit }: MappedTensor): ImportType {
  const plain = runs.find(({ weight }) => !weight.affine && !weight.scaled);
  if (plain) return ggmlType(plain.weight.floatType).name as ImportType;
  const bits = Math.max(...runs.map(({ weight }) => weight.affine?.bits ?? 8));
  return edit || bits > 5 ? "q8_0" : bits === 5 ? "q5_1" : "q4_1";
}

function namedType({ role }: MappedTensor, type: ImportType): ImportType {
  // Errors in the output matrix go straight into the logits, and it is a small part of a model.
  return role === "output" && bitsOf(type) < bitsOf("q6_k") ? "q6_k" : type;
}

/** The ggml_type of one tensor. */
export function chooseType(tensor: MappedTensor, conversion: Conversion): number {
  if (tensor.role === "precise") return ggmlType("f32").id;
  if ((conversion === "mlx" || conversion === "mxfp4") && isMxfp4(tensor)) return ggmlType("mxfp4").id;
  const type =
    conversion === "mlx" ? keepingType(tensor) : namedType(tensor, conversion === "mxfp4" ? DEFAULT_TYPE : conversion);
  const entry = WEIGHT_TYPES[type];
  const candidates = [type, ...("fallback" in entry ? [entry.fallback] : [])].map(ggmlType);
  // Unless they are edited, rows are converted as the checkpoint has them, and two may make one of the GGUF.
  const columns = (tensor.edit ? tensor.shape[0] : tensor.runs[0]?.weight.columns) ?? 0;
  return (candidates.find(({ blockValues }) => columns % blockValues === 0) ?? ggmlType("f16")).id;
}
