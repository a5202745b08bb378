import { existsSync, readdirSync, readFileSync, statSync } from "node:fs";
import { dirname, join, resolve, sep } from "node:path";
import { type Directive, LineType, parse } from "ssh-config";
import { messageOf, TitanError } from "../../core/errors.js";
import { decodeText } from "../../core/text-file.js";
import { formatBytes, MiB } from "../../core/units.js";
import { matchesWildcards } from "./ssh-pattern.js";

/** OpenSSH's own limit, which also ends a file that includes itself. */
const MAX_INCLUDE_DEPTH = 16;
const MAX_FILE_BYTES = 8 * MiB;

/** Other lines are never parsed, so that an option unknown to Titan cannot stop it. */
const KEYWORDS =
  /^\s*(host|match|include|hostname|user|port|identityfile|identitiesonly|identityagent|userknownhostsfile|globalknownhostsfile|hostkeyalias|stricthostkeychecking|hashknownhosts|connecttimeout|proxyjump|proxycommand)(?:\s*=\s*|\s+)(.*)/i;

export interface ConfigLine {
  /** In lower case. */
  keyword: string;
  values: string[];
  /** The file and line number, for messages. */
  place: string;
}

export function configError(place: string, problem: string): TitanError {
  return new TitanError("invalid_input", `${place}: ${problem}`, { hint: "Correct that line of the ssh config." });
}

function parseLine(text: string, place: string): ConfigLine[] {
  const [, name, rest] = KEYWORDS.exec(text) ?? [];
  if (!name || !rest?.trim()) return [];
  const keyword = name.toLowerCase();
  if (keyword === "proxycommand") return [{ keyword, values: [rest.trim()], place }];
  try {
    const { value } = parse(text).find((line) => line.type === LineType.DIRECTIVE) as Directive;
    return [{ keyword, values: typeof value === "string" ? [value] : value.map(({ val }) => val), place }];
  } catch (error) {
    throw configError(place, messageOf(error));
  }
}

function expandWildcards(path: string): string[] {
  if (!/[*?]/.test(path)) return existsSync(path) ? [path] : [];
  const pattern = path.slice(path.lastIndexOf(sep) + 1);
  return expandWildcards(dirname(path))
    .filter((folder) => statSync(folder).isDirectory())
    .flatMap((folder) =>
      readdirSync(folder)
        .filter((name) => matchesWildcards(pattern, name) && (pattern.startsWith(".") || !name.startsWith(".")))
        .sort()
        .map((name) => join(folder, name)),
    );
}

/** The files that one word of an `Include` line names, in ssh's order. */
export function includedFiles(pattern: string, baseDir: string, depth: number, place: string): string[] {
  if (depth >= MAX_INCLUDE_DEPTH) throw configError(place, `Include is nested more than ${MAX_INCLUDE_DEPTH} deep`);
  return expandWildcards(resolve(baseDir, pattern));
}

/** The lines that matter to Titan. A missing file has none. */
export function readConfigLines(path: string): ConfigLine[] {
  const info = statSync(path, { throwIfNoEntry: false });
  if (!info?.isFile()) return [];
  if (info.size > MAX_FILE_BYTES) throw configError(path, `the file is over ${formatBytes(MAX_FILE_BYTES)}`);
  return decodeText(readFileSync(path))
    .split("\n")
    .flatMap((text, index) => parseLine(text, `${path}:${index + 1}`));
}
