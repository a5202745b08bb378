import { createHash } from "node:crypto";
import { stat } from "node:fs/promises";
import { basename, extname, join, resolve } from "node:path";
import type { Message } from "../../coordinator/inference/prompt.js";
import { TitanError } from "../../core/errors.js";
import { firstObjectIn } from "../../core/json-records.js";
import { expandHome, packageRoot } from "../../core/paths.js";
import { refuseRichText } from "../../core/text-file.js";
import { isMapping } from "../../core/yaml-schema.js";
import { jsonLines } from "../common/json-lines.js";
import { fieldOf } from "../common/workload-schema.js";
import { encodingOf, textChunks } from "./text-chunks.js";

const SHIPPED = new Map([
  ["chat", "chat.jsonl"],
  ["code", "code.txt"],
  ["prose", "prose.txt"],
]);
export const SHIPPED_CORPORA: string[] = [...SHIPPED.keys()];
const ROLES = ["system", "user", "assistant"] as const;

/** Text on which models are compared. It is read in pieces, so it may be of any size. */
export interface Corpus {
  name: string;
  path: string;
  encoding: string;
  /** Plain text, or JSON Lines with a document or a conversation on each line. */
  form: "text" | "lines";
  /** Of the text, so a copy with other line endings is the same corpus. */
  hash: string;
}

function readMessage(value: unknown): Message | undefined {
  if (!isMapping(value)) return undefined;
  const role = ROLES.find((known) => known === String(fieldOf(value, "role")).toLowerCase());
  const content = fieldOf(value, "content");
  return role && typeof content === "string" ? { role, content } : undefined;
}

function readDocument(fields: Record<string, unknown>): string | Message[] | undefined {
  const found = fieldOf(fields, "messages", "text", "content");
  if (!Array.isArray(found)) return typeof found === "string" ? found : undefined;
  const messages = found.flatMap((value) => readMessage(value) ?? []);
  return messages.length === found.length && messages.some(({ role }) => role === "user") ? messages : undefined;
}

/** For a corpus of JSON Lines. */
export function documentsOf({ path, encoding }: Corpus): AsyncGenerator<string | Message[]> {
  const hint = 'Write each line as {"text": "..."} or {"messages": [{"role": "user", "content": "..."}, ...]}.';
  return jsonLines(textChunks(path, encoding), { what: `the corpus ${path}`, hint }, readDocument);
}

async function locate(spec: string, folder: string): Promise<{ name: string; path: string }> {
  const isFile = async (path: string): Promise<boolean> => (await stat(path).catch(() => undefined))?.isFile() ?? false;
  const whole = resolve(folder, expandHome(spec));
  if (await isFile(whole)) return { name: basename(whole, extname(whole)), path: whole };
  const shipped = SHIPPED.get(spec.trim().toLowerCase());
  if (shipped) return { name: spec.trim().toLowerCase(), path: join(packageRoot, "corpora", shipped) };
  const [, name, file] = /^([^=/]+)=(.+)$/s.exec(spec) ?? [];
  const path = file ? resolve(folder, expandHome(file)) : whole;
  if (name && (await isFile(path))) return { name, path };
  throw new TitanError("not_found", `the corpus ${path} does not exist, or is not a regular file`, {
    hint: `Name a file of text or JSON Lines, or one of ${SHIPPED_CORPORA.join(", ")}.`,
  });
}

async function openCorpus(spec: string, folder: string): Promise<Corpus> {
  const { name, path } = await locate(spec, folder);
  const refuse = (reason: string): TitanError =>
    new TitanError("invalid_input", `the corpus ${path} ${reason}`, { hint: "Give a page of text or more." });
  const encoding = await encodingOf(path);
  const hash = createHash("sha256");
  let start: string | undefined;
  for await (const piece of textChunks(path, encoding)) {
    if (piece.includes("\0")) throw refuse("is not text");
    start ??= /\S.*/s.exec(piece)?.[0];
    hash.update(piece);
  }
  if (start === undefined) throw refuse("is empty");
  refuseRichText(start, path);
  const hasLines = /^\.(jsonl|ndjson)$/i.test(extname(path)) || readDocument(firstObjectIn(start) ?? {}) !== undefined;
  return { name, path, encoding, form: hasLines ? "lines" : "text", hash: hash.digest("hex").slice(0, 32) };
}

/** Each is FILE, NAME=FILE, or the name of a shipped corpus. Paths are relative to `folder`. */
export async function openCorpora(specs: readonly string[] = SHIPPED_CORPORA, folder = "."): Promise<Corpus[]> {
  const corpora: Corpus[] = [];
  for (const spec of new Set(specs)) {
    const corpus = await openCorpus(spec, folder);
    corpora.push(corpora.some(({ name }) => name === corpus.name) ? { ...corpus, name: spec } : corpus);
  }
  return corpora;
}
