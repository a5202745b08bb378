import { CST, type Document, isMap, isNode, isScalar, isSeq, Lexer, Parser, parseDocument } from "yaml";
import type { z } from "zod";
import { messageOf, TitanError } from "./errors.js";
import { readTextFile } from "./text-file.js";
import { textOf } from "./text-of.js";
import { MiB } from "./units.js";
import { foldKey, isMapping } from "./yaml-schema.js";

/** A kind of file that users write, in YAML or JSON. Build its schema from core/yaml-schema.ts. */
export interface YamlFormat<T> {
  /** Names it in errors, such as "cluster file". */
  what: string;
  /** The newest that this release reads. The loader checks the `version` key, which may be absent, and removes it. */
  version: number;
  schema: z.ZodType<T>;
  /** 1 MiB unless given. */
  maxBytes?: number;
}

/** Far above any real file, and far below what would overflow the parser's stack. */
const MAX_DEPTH = 32;
/** Bounds what aliases expand to, so that a few lines cannot fill the memory. */
const MAX_ALIASES = 2000;

const KINDS: Record<string, string> = { object: "keys with values", array: "a list", string: "a single value" };

/** Where the text first nests too deeply, if it does. */
function offsetOfDeepNesting(source: string): number | undefined {
  const parser = new Parser();
  for (const lexeme of new Lexer().lex(source)) {
    Array.from(parser.next(lexeme));
    if (parser.stack.filter(CST.isCollection).length > MAX_DEPTH) return parser.offset;
  }
  return undefined;
}

/** Where the key or item at `path` starts, or else the nearest one that encloses it. */
function offsetOf(document: Document, path: PropertyKey[]): number {
  let node: unknown = document.contents;
  let offset = document.contents?.range?.[0] ?? 0;
  for (const step of path) {
    const pairs = isMap(node) ? node.items : [];
    const pair = pairs.findLast(({ key }) => isScalar(key) && foldKey(String(key.value)) === foldKey(String(step)));
    node = isSeq(node) ? node.items[Number(step)] : pair?.value;
    const start = pair?.key ?? node;
    if (isNode(start)) offset = start.range?.[0] ?? offset;
  }
  return offset;
}

function describeIssue(issue: z.core.$ZodIssue): string {
  const place = issue.path.map((step) => (typeof step === "number" ? `[${step}]` : `.${String(step)}`)).join("");
  let message = issue.message;
  if (issue.code === "invalid_type") {
    message = issue.input === undefined ? "missing" : `expected ${KINDS[issue.expected] ?? `a ${issue.expected}`}`;
  }
  return place ? `${place.replace(/^\./, "")}: ${message}` : message;
}

/**
 * Text pasted from a web page or a chat brings a code fence and no-break spaces, and JSON has `//` comments. Line
 * numbers stay as they are.
 */
function unpasted(text: string): string {
  const isJson = /^[ \t]*[^\s#/`]/m.exec(text)?.[0].endsWith("{");
  const uncommented = isJson ? text.replace(/^[ \t]*\/\/.*/gm, "") : text;
  return uncommented
    .replace(/^```\w*[ \t]*$/gm, "")
    .replace(/(?<=^|[:,[{-])[ \u00A0]+/gm, (gap) => " ".repeat(gap.length));
}

/** Checks text against a format. Every error gives `path`, the line and the key. An empty file has no keys. */
export function parseYaml<T>(text: string, path: string, format: YamlFormat<T>): T {
  const source = unpasted(text);
  const fault = (offset: number, message: string, hint = `Correct that line of the ${format.what}.`): TitanError => {
    const line = source.slice(0, offset).split("\n").length;
    const shown = message.replace(/\p{Cc}/gu, "\uFFFD").replace(/^(.{300}).+/s, "$1...");
    return new TitanError("invalid_input", `${path}, line ${line}: ${shown}`, { hint });
  };
  const tooDeep = offsetOfDeepNesting(source);
  if (tooDeep !== undefined) throw fault(tooDeep, `nested more than ${MAX_DEPTH} levels deep`);
  const document = parseDocument(source, { merge: true, prettyErrors: false, logLevel: "error" });
  const [syntax] = document.errors;
  if (syntax?.code === "TAB_AS_INDENT") throw fault(syntax.pos[0], syntax.message, "Indent with spaces.");
  if (syntax?.code === "MULTIPLE_DOCS") throw fault(syntax.pos[0], "a second document starts");
  if (syntax) {
    const lacksSpace = /^[\w-]+:[^\s:/]/.test(source.slice(syntax.pos[0]));
    const hint = `Check that line of the ${format.what}, and how it is indented.`;
    throw fault(syntax.pos[0], syntax.message, lacksSpace ? "Put a space after the colon." : hint);
  }

  let data: unknown;
  try {
    data = document.toJS({ maxAliasCount: MAX_ALIASES }) ?? {};
  } catch (error) {
    throw fault(Math.max(0, source.search(/(?<=[\s[,])\*\S/)), messageOf(error), "Write the aliased values out.");
  }
  if (isMapping(data)) {
    const key = Object.keys(data).find((typed) => foldKey(typed) === "version") ?? "version";
    const { [key]: written, ...rest } = data;
    const version = Number(textOf(written ?? format.version));
    if (!Number.isInteger(version) || version < 1) {
      throw fault(offsetOf(document, [key]), "version: expected a whole number", `Write version: ${format.version}.`);
    }
    if (version > format.version) {
      const message = `the ${format.what} has version ${version}, and this Titan reads up to ${format.version}`;
      throw fault(offsetOf(document, [key]), message, "Upgrade Titan.");
    }
    data = rest;
  }

  const result = format.schema.safeParse(data, { reportInput: true });
  if (result.success) return result.data;
  const issue = result.error.issues[0] as z.core.$ZodIssue;
  throw fault(
    offsetOf(document, issue.path),
    describeIssue(issue),
    issue.code === "custom" ? issue.params?.hint : undefined,
  );
}

export async function loadYamlFile<T>(path: string, format: YamlFormat<T>): Promise<T> {
  return parseYaml(await readTextFile(path, format.what, format.maxBytes ?? MiB), path, format);
}
