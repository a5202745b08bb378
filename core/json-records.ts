import { isMapping } from "./yaml-schema.js";

/** Four million tokens or so. */
export const MAX_RECORD_LENGTH = 16e6;

/** Blank lines, comments and code fences. */
const NO_RECORD = /^\s*(#|\/\/|```|$)/;

export interface JsonRecord {
  /** Where it starts. */
  line: number;
  /** Undefined if it is not JSON. Nothing after such a record can be trusted. */
  value: unknown;
}

function parse(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

/** A list of messages is one record. Any other list of objects is a whole file's records, saved on one line. */
function unwrap(value: unknown): unknown[] {
  const isRecord = (item: unknown): boolean => isMapping(item) && !Object.keys(item).some((key) => /^role$/i.test(key));
  return Array.isArray(value) && value.length > 0 && value.every(isRecord) ? value : [value];
}

/**
 * Reads JSON Lines as people save it, a line at a time: also as an array, with objects over several lines, and with
 * trailing commas, comment lines and a code fence.
 */
export class JsonRecords {
  #line = 0;
  #inArray = false;
  /** The object that has begun, and how many of its braces are open. */
  #open: { line: number; text: string; depth: number } | undefined;
  #heldComma = false;

  /** The records that end on this line. */
  push(text: string): JsonRecord[] {
    const line = ++this.#line;
    if (NO_RECORD.test(text)) return [];
    const value = this.#open ? undefined : parse(text.trim().replace(/,$/, ""));
    return value === undefined ? this.#scan(text) : unwrap(value).map((item) => ({ line, value: item }));
  }

  /** An object that never closed, if there is one. */
  end(): JsonRecord[] {
    return this.#open ? [{ line: this.#open.line, value: undefined }] : [];
  }

  #scan(text: string): JsonRecord[] {
    const records: JsonRecord[] = [];
    const broken = (): JsonRecord[] => [...records, { line: this.#open?.line ?? this.#line, value: undefined }];
    for (let at = 0; at < text.length; at++) {
      const char = text.charAt(at);
      if (/\s/.test(char)) continue;
      if (char === "{") this.#open ??= { line: this.#line, text: "", depth: 0 };
      const open = this.#open;
      if (!open) {
        if (char === (this.#inArray ? "]" : "[")) this.#inArray = !this.#inArray;
        else if (char !== ",") return broken();
        continue;
      }
      if (this.#heldComma && char !== "}" && char !== "]") open.text += ",";
      this.#heldComma = char === ",";
      // A string or a bare word goes whole, and a space keeps it apart from the next.
      const start = at;
      if (char === '"') for (at++; at < text.length && text[at] !== '"'; at++) at += Number(text[at] === "\\");
      else while (/^[\w.+-]{2}$/.test(text.slice(at, at + 2))) at++;
      if (!this.#heldComma) open.text += `${text.slice(start, at + 1)} `;
      if (at >= text.length || open.text.length > MAX_RECORD_LENGTH) return broken();
      open.depth += Number(char === "{") - Number(char === "}");
      if (open.depth > 0) continue;
      records.push({ line: open.line, value: parse(open.text) });
      this.#open = undefined;
    }
    return records;
  }
}

export function* jsonRecordsIn(text: string): Generator<JsonRecord> {
  const records = new JsonRecords();
  for (const line of text.split("\n")) yield* records.push(line);
  yield* records.end();
}

/** The first record of a text, if that is an object: the sign of a file of records, whatever its name. */
export function firstObjectIn(text: string): Record<string, unknown> | undefined {
  const [first] = jsonRecordsIn(text);
  return isMapping(first?.value) ? first.value : undefined;
}
