import { TitanError } from "../../core/errors.js";
import type { HubFile } from "./listing.js";

/** One model in a repository of GGUFs: a file, or the parts of a split one in order. */
export interface GgufVariant {
  /** The path without its part number and extension, in lower case. */
  stem: string;
  /** Such as `q4_k_m`; the stem where the name shows no type. */
  quant: string;
  files: HubFile[];
}

const ENDING = /(?:-\d{5}-of-(\d{5}))?\.gguf$/i;
const QUANT =
  /(?<=^|[-._/])(?:ud-)?(?:[it]?q\d(?:_(?:[0-9ksml]|xx?s|xl|nl))*|bf16|fp?16|fp?32|mxfp4(?:_moe)?)(?=$|[-._/])/g;
/** Image encoders and calibration data lie beside the models. */
const NOT_A_MODEL = /(^|[-._/])mmproj|(^|\/)imatrix[^/]*$|\.imatrix\.gguf$/i;
const DEFAULT_ORDER = ["q8_0", "q4_k_m", "q4_0"];

export function ggufVariants(files: HubFile[]): GgufVariant[] {
  const variants = new Map<string, GgufVariant>();
  for (const file of files.toSorted((a, b) => a.path.localeCompare(b.path))) {
    if (!ENDING.test(file.path) || NOT_A_MODEL.test(file.path)) continue;
    const stem = file.path.replace(ENDING, "").toLowerCase();
    // A repository may hold a model both whole and split.
    const key = `${stem}/${ENDING.exec(file.path)?.[1]}`;
    const variant = variants.get(key) ?? { stem, quant: stem.match(QUANT)?.at(-1) ?? stem, files: [] };
    variant.files.push(file);
    variants.set(key, variant);
  }
  const all = [...variants.values()].sort((a, b) => a.files.length - b.files.length);
  return all.filter((variant) => all.find(({ stem }) => stem === variant.stem) === variant);
}

export function defaultVariant(variants: GgufVariant[]): GgufVariant | undefined {
  if (variants.length === 1) return variants[0];
  const matches = DEFAULT_ORDER.map((quant) => variants.filter((variant) => variant.quant === quant));
  return matches.find((found) => found.length === 1)?.[0];
}

/** The shortest text that picks this variant among the others. */
export function selectorOf(variant: GgufVariant, variants: GgufVariant[]): string {
  return variants.filter(({ quant }) => quant === variant.quant).length === 1 ? variant.quant : variant.stem;
}

/** `wanted` is a type or a file's name, in lower case. */
export function chooseVariant(repo: string, variants: GgufVariant[], wanted: string | undefined): GgufVariant {
  const name = wanted?.replace(ENDING, "");
  const tests: ((variant: GgufVariant) => boolean)[] = [
    ({ stem, quant }) => stem === name || quant === name,
    ({ stem, quant }) => stem.endsWith(`/${name}`) || quant === `ud-${name}`,
  ];
  const matches = tests.map((test) => variants.filter(test)).find((found) => found.length > 0) ?? [];
  const chosen = wanted === undefined ? defaultVariant(variants) : matches.length === 1 ? matches[0] : undefined;
  if (!chosen) {
    const choices = (matches.length > 0 ? matches : variants).map((variant) => selectorOf(variant, variants)).sort();
    const problem = wanted && matches.length === 0 ? `has no GGUF of type ${wanted}` : "holds several GGUFs";
    throw new TitanError("not_found", `${repo} ${problem}`, {
      hint: `Name one as in ${repo}:${choices[0]}. It has ${choices.join(", ")}.`,
    });
  }
  const parts = Number(ENDING.exec(chosen.files[0]?.path ?? "")?.[1] ?? 1);
  if (parts !== chosen.files.length) {
    throw new TitanError("not_found", `${repo} has ${chosen.files.length} of the ${parts} parts of ${chosen.stem}`, {
      hint: "Choose another type or revision.",
    });
  }
  return chosen;
}
