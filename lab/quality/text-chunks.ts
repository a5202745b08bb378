import { createReadStream } from "node:fs";
import { errnoOf } from "../../core/errors.js";

async function* decoded(path: string, encoding: string): AsyncGenerator<string> {
  const decoder = new TextDecoder(encoding, { fatal: true });
  for await (const bytes of createReadStream(path)) yield decoder.decode(bytes, { stream: true });
  yield decoder.decode();
}

/** Decides as `decodeText` does, without holding the file. */
export async function encodingOf(path: string): Promise<string> {
  let mark = "";
  for await (const bytes of createReadStream(path, { end: 1, encoding: "hex" })) mark += bytes;
  const encoding = mark === "fffe" ? "utf-16le" : mark === "feff" ? "utf-16be" : "utf-8";
  try {
    for await (const _ of decoded(path, encoding));
    return encoding;
  } catch (error) {
    if (errnoOf(error) !== "ERR_ENCODING_INVALID_ENCODED_DATA") throw error;
    return "windows-1252";
  }
}

/** A file's text in chunks of about 64 kB, with every line ending as \n. */
export async function* textChunks(path: string, encoding: string): AsyncGenerator<string> {
  let afterReturn = false;
  for await (const chunk of decoded(path, encoding)) {
    if (!chunk) continue;
    yield chunk.slice(afterReturn && chunk.startsWith("\n") ? 1 : 0).replace(/\r\n?/g, "\n");
    afterReturn = chunk.endsWith("\r");
  }
}
