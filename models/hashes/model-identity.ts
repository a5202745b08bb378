import { createHash } from "node:crypto";
import { TitanError } from "../../core/errors.js";
import { readHeader } from "../gguf/reader.js";
import { fileSource } from "../gguf/source.js";
import type { ModelLayout } from "../layout.js";
import { ModelReader } from "./model-reader.js";
import { type HashOptions, hashPieces } from "./piece-hashes.js";
import { allPieces } from "./pieces.js";

export function hashOf(value: unknown): string {
  return createHash("sha256").update(JSON.stringify(value)).digest("hex").slice(0, 32);
}

/** Of every byte, wherever the files are. The pieces' hashes are cached, so an unchanged model is read once. */
export async function modelHash(layout: ModelLayout, options: HashOptions = {}): Promise<string> {
  const pieces = await ModelReader.with(layout, (reader) => hashPieces(reader, allPieces(layout), options));
  return hashOf(pieces.map(({ hash }) => hash));
}

export const pathOf = (layout: ModelLayout): string => layout.files[0]?.path ?? layout.name;

async function tokensOf(layout: ModelLayout): Promise<string[]> {
  const tokens = (await readHeader(await fileSource(pathOf(layout)))).metadata["tokenizer.ggml.tokens"]?.value;
  return Array.isArray(tokens) ? tokens.map(String) : [];
}

/** Logits can be compared only where each id is the same token. Converters name the padding as they like. */
export async function checkSameVocabulary(reference: ModelLayout, variants: readonly ModelLayout[]): Promise<void> {
  const wanted = await tokensOf(reference);
  const isPadding = (token = ""): boolean => /^\[PAD\d+\]$/.test(token);
  for (const variant of variants.filter((layout) => pathOf(layout) !== pathOf(reference))) {
    const given = await tokensOf(variant);
    const id = wanted.findIndex((token, at) => token !== given[at] && !isPadding(token) && !isPadding(given[at]));
    if (given.length === wanted.length && id < 0) continue;
    const difference =
      given.length === wanted.length
        ? `token ${id} is ${JSON.stringify(given[id])}, not ${JSON.stringify(wanted[id])}`
        : `${given.length} tokens, not ${wanted.length}`;
    const message = `${pathOf(variant)} has a different vocabulary from ${pathOf(reference)}: ${difference}`;
    throw new TitanError("invalid_input", message, { hint: "Compare variants of one model." });
  }
}
