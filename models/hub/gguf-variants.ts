import { basename } from "node:path/posix";
import { TitanError } from "../../core/errors.js";
import type { HubFile } from "./listing.js";
import { DRAFT_KINDS, mentionedKind, type SideKind, sideKindOf } from "./side-files.js";

export type GgufRole = "model" | SideKind;

/** One GGUF in a repository or folder: a file, or the parts of a split one in order. */
export interface GgufVariant {
  /** The path without its part number and extension, in lower case. */
  stem: string;
  /** Such as `q4_k_m`; the stem where the name shows no type. */
  quant: string;
  role: GgufRole;
  files: HubFile[];
}

const ENDING = /(?:-\d{5}-of-(\d{5}))?\.gguf$/i;
const QUANT =
  /(?<=^|[-._/])(?:ud-)?(?:[it]?q\d(?:_(?:[0-9ksml]|xx?s|xl|nl))*|bf16|fp?16|fp?32|mxfp4(?:_moe)?)(?=$|[-._/])/g;
/** The largest draft heads take an eighth of their model's smallest file. */
const MAX_SIDE_SHARE = 1 / 6;
const DEFAULT_ORDER = ["q8_0", "q4_k_m", "q4_0"];

function joinSplitFiles(files: HubFile[]): GgufVariant[] {
  const variants = new Map<string, GgufVariant>();
  for (const file of files.toSorted((a, b) => a.path.localeCompare(b.path))) {
    if (!ENDING.test(file.path)) continue;
    const stem = file.path.replace(ENDING, "").toLowerCase();
    // A repository may hold a model both whole and split.
    const key = `${stem}/${ENDING.exec(file.path)?.[1]}`;
    const variant = variants.get(key) ?? {
      stem,
      quant: stem.match(QUANT)?.at(-1) ?? stem,
      role: sideKindOf(file.path) ?? "model",
      files: [],
    };
    variant.files.push(file);
    variants.set(key, variant);
  }
  const all = [...variants.values()].sort((a, b) => a.files.length - b.files.length);
  return all.filter((variant) => all.find(({ stem }) => stem === variant.stem) === variant);
}

const bytesOf = ({ files }: GgufVariant): number => files.reduce((sum, { bytes }) => sum + bytes, 0);

/** Whether `small` is too small to be the same model as `large`, even allowing for a type with fewer bits. */
function isDwarfed(small: GgufVariant, large: GgufVariant): boolean {
  const bitsOf = ({ stem }: GgufVariant): number => Number(stem.match(QUANT)?.at(-1)?.match(/\d+/)?.[0]);
  const shrinkage = Math.min(1, bitsOf(small) / bitsOf(large) || 1);
  return bytesOf(small) < MAX_SIDE_SHARE * shrinkage * bytesOf(large);
}

/** `Toy-Q8_0-MTP.gguf` may be a head or a model with one. It is a head if every plain `Toy` beside it dwarfs it. */
function roleAmong(variant: GgufVariant, all: GgufVariant[]): GgufRole {
  const name = basename(variant.stem);
  const kind = mentionedKind(name);
  if (variant.role !== "model" || !kind) return variant.role;
  if (kind === "imatrix" && variant.quant === variant.stem && name.endsWith(kind)) return kind;
  const family = name
    .slice(0, name.indexOf(kind))
    .replace(QUANT, "")
    .replace(/[-._]+$/, "");
  const relatives = all.filter(({ role, stem }) => role === "model" && basename(stem).startsWith(family));
  const plain = relatives.filter(({ stem }) => !mentionedKind(basename(stem)));
  return plain.length > 0 && plain.every((other) => isDwarfed(variant, other)) ? kind : "model";
}

/** Every GGUF among the files of a repository or folder, with what it is for. No file is opened. */
export function classifyGgufs(files: HubFile[]): GgufVariant[] {
  const all = joinSplitFiles(files);
  return all.map((variant) => ({ ...variant, role: roleAmong(variant, all) }));
}

/** The models among the files, or the side files of one kind. */
export function ggufVariants(files: HubFile[], role: GgufRole = "model"): GgufVariant[] {
  return classifyGgufs(files).filter((variant) => variant.role === role);
}

/** A file's name without its type, its part number and any word for a kind of head. */
function familyOf(path: string): string {
  const words = basename(path)
    .replace(ENDING, "")
    .toLowerCase()
    .replace(QUANT, "")
    .split(/[-._]+/);
  return words.filter((word) => word && !mentionedKind(word)).join("-");
}

/** Of the draft heads that are named for this model or for none: MTP first, then the model's type, then the smallest. */
export function draftHeadFor(model: string, files: HubFile[]): HubFile | undefined {
  const quant = basename(model).toLowerCase().match(QUANT)?.at(-1);
  const heads = DRAFT_KINDS.map((kind) =>
    ggufVariants(files, kind).filter(
      (head) => head.files.length === 1 && ["", familyOf(model)].includes(familyOf(head.stem)),
    ),
  ).find((found) => found.length > 0);
  const rank = (head: GgufVariant): number => (head.quant === quant ? 0 : bytesOf(head));
  return heads?.sort((a, b) => rank(a) - rank(b))[0]?.files[0];
}

/** For files that hold no model: throws if they hold what belongs beside one. */
export function refuseSideFiles(place: string, files: HubFile[]): void {
  const example = classifyGgufs(files)[0]?.files[0]?.path;
  if (!example) return;
  throw new TitanError("not_found", `${place} holds no model, only side files such as ${example}`, {
    hint: "Draft heads, image encoders and importance matrices do not run alone. Name the model that they belong to.",
  });
}

export function defaultVariant(variants: GgufVariant[]): GgufVariant | undefined {
  if (variants.length === 1) return variants[0];
  const matches = DEFAULT_ORDER.map((quant) => variants.filter((variant) => variant.quant === quant));
  return matches.find((found) => found.length === 1)?.[0];
}

/** The shortest text that picks this variant among the others. */
export function selectorOf(variant: GgufVariant, variants: GgufVariant[]): string {
  if (variant.role !== "model") return `${variant.stem}.gguf`;
  return variants.filter(({ quant }) => quant === variant.quant).length === 1 ? variant.quant : variant.stem;
}

/** `wanted` is a type or a file's name, in lower case. */
export function matchingVariants(variants: GgufVariant[], wanted: string): GgufVariant[] {
  const name = wanted.replace(ENDING, "");
  const tests: ((variant: GgufVariant) => boolean)[] = [
    ({ stem, quant }) => stem === name || quant === name,
    ({ stem, quant }) => stem.endsWith(`/${name}`) || quant === `ud-${name}`,
  ];
  return tests.map((test) => variants.filter(test)).find((found) => found.length > 0) ?? [];
}

/** Names can mislead, so a file's whole path picks it whatever its role, and its header has the last word. */
export function variantAt(files: HubFile[], wanted: string | undefined): GgufVariant | undefined {
  if (!wanted || !ENDING.test(wanted)) return undefined;
  return classifyGgufs(files).find(({ stem }) => stem === wanted.replace(ENDING, ""));
}

export function chooseVariant(repo: string, variants: GgufVariant[], wanted: string | undefined): GgufVariant {
  const matches = wanted === undefined ? [] : matchingVariants(variants, wanted);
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
