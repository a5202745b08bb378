import { readFile, stat } from "node:fs/promises";
import { errnoOf, TitanError } from "./errors.js";
import { formatBytes } from "./units.js";

/** Decodes text as editors save it: UTF-8 or UTF-16, with or without a BOM, else Windows-1252; any line ending. */
export function decodeText(bytes: Uint8Array): string {
  const decode = (encoding: string): string => new TextDecoder(encoding, { fatal: true }).decode(bytes);
  const mark = ((bytes[0] ?? 0) << 8) | (bytes[1] ?? 0);
  let text: string;
  try {
    text = decode(mark === 0xfffe ? "utf-16le" : mark === 0xfeff ? "utf-16be" : "utf-8");
  } catch {
    text = decode("windows-1252");
  }
  return text.replace(/\r\n?/g, "\n");
}

/** TextEdit saves this unless told otherwise, and its markup would pass for prompts or prose. */
export function refuseRichText(text: string, path: string): void {
  if (!text.startsWith("{\\rtf")) return;
  throw new TitanError("invalid_input", `${path} is rich text (RTF)`, {
    hint: "Save it as plain text. In TextEdit, choose Format > Make Plain Text.",
  });
}

/** Reads a file that a user wrote. `what` names it in errors, such as "cluster file". */
export async function readTextFile(path: string, what: string, maxBytes: number): Promise<string> {
  const info = await stat(path).catch((error: unknown) => {
    if (errnoOf(error) !== "ENOENT") throw error;
    throw new TitanError("not_found", `the ${what} ${path} does not exist`, { hint: "Check the path." });
  });
  if (info.isDirectory()) {
    throw new TitanError("invalid_input", `${path} is a folder`, { hint: `Name the ${what} itself.` });
  }
  if (info.size > maxBytes) {
    const sizes = `${formatBytes(info.size)}, over the limit of ${formatBytes(maxBytes)}`;
    throw new TitanError("invalid_input", `the ${what} ${path} is ${sizes}`, {
      hint: "Check that this is the right file.",
    });
  }
  const text = decodeText(await readFile(path));
  refuseRichText(text, path);
  return text;
}
