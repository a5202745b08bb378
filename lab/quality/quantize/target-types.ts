import { TitanError } from "../../../core/errors.js";
import { nearest } from "../../../core/nearest.js";
import { type GgmlTypeName, ggmlType } from "../../../models/gguf/ggml-types.js";
import { canonicalType, WEIGHT_TYPES } from "../../../models/import/weight-types.js";

interface Target {
  /** Its `general.file_type`. */
  fileType: number;
  /** llama.cpp's choice for rows that are not whole blocks of 256. */
  fallback?: GgmlTypeName;
  needsImportance?: true;
}

const TARGETS = {
  ...WEIGHT_TYPES,
  mxfp4: { fileType: 38 },
  iq3_s: { fileType: 26, fallback: "iq4_nl" },
  iq3_xxs: { fileType: 23, fallback: "iq4_nl", needsImportance: true },
  iq2_s: { fileType: 28, fallback: "iq4_nl", needsImportance: true },
  iq2_xs: { fileType: 20, fallback: "iq4_nl", needsImportance: true },
  iq2_xxs: { fileType: 19, fallback: "iq4_nl", needsImportance: true },
  iq1_m: { fileType: 31, fallback: "iq4_nl", needsImportance: true },
  iq1_s: { fileType: 24, fallback: "iq4_nl", needsImportance: true },
} satisfies Partial<Record<GgmlTypeName, Target>>;

export type TargetType = keyof typeof TARGETS;
export const TARGET_TYPES = Object.keys(TARGETS) as TargetType[];

/** `keep` leaves a tensor as the source has it. */
export function parseTarget(text: string): TargetType | "keep" {
  const name = canonicalType(text);
  if (name === "keep" || Object.hasOwn(TARGETS, name)) return name as TargetType | "keep";
  throw new TitanError("invalid_input", `"${text}" is not a type that Titan writes`, {
    hint: `Did you mean "${nearest(text, TARGET_TYPES)}"? Choose from ${TARGET_TYPES.join(", ")}, or keep.`,
  });
}

export function targetOf(type: number | string): Target | undefined {
  return (TARGETS as Partial<Record<GgmlTypeName, Target>>)[ggmlType(type).name];
}

/** The ggml_type that rows of this length get when `wanted` is asked for. */
export function fittingType(wanted: TargetType, columns: number): number {
  const choices = [wanted, targetOf(wanted)?.fallback ?? wanted].map(ggmlType);
  return (choices.find(({ blockValues }) => columns % blockValues === 0) ?? ggmlType("f16")).id;
}

export function bitsPerWeight(type: number | string): number {
  const { blockBytes, blockValues } = ggmlType(type);
  return (8 * blockBytes) / blockValues;
}
