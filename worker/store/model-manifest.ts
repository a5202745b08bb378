import { createHash } from "node:crypto";
import { TitanError } from "../../core/errors.js";
import type { Span } from "../../core/spans.js";
import type { Model__Output as Model } from "../../proto/generated/titan/v1/Model.js";
import { checkHeader, type RecordHeader } from "../../proto/record.js";

const MAX_FILES = 1024;
/** File systems take 255 bytes, and an unfinished file's name is longer. */
const MAX_NAME_BYTES = 220;

export interface Piece extends RecordHeader {
  spans: Span[];
}

export interface Manifest {
  files: { name: string; bytes: number }[];
  pieces: Piece[];
  /** Names this exact content. */
  digest: string;
}

const refuse = (what: string): TitanError => new TitanError("invalid_input", `the model ${what}`);

export function checkName(name: string): void {
  if (/^[^./\p{Cc}][^/\p{Cc}]*\.gguf$/iu.test(name) && Buffer.byteLength(name) <= MAX_NAME_BYTES) return;
  throw new TitanError("invalid_input", `${JSON.stringify(name.slice(0, 300))} cannot name a model's file`, {
    hint: `Give the file a name of at most ${MAX_NAME_BYTES} bytes that ends in .gguf and does not start with a dot.`,
  });
}

/** Accepts only plain file names, and pieces that cover each byte once: verified pieces then make a verified file. */
export function checkManifest({ files, pieces }: Model): Manifest {
  if (files.length < 1 || files.length > MAX_FILES) throw refuse(`must have 1 to ${MAX_FILES} files`);
  for (const { name } of files) checkName(name);
  if (new Set(files.map(({ name }) => name.toLowerCase())).size < files.length) throw refuse("names a file twice");
  const ends = files.map(() => 0);
  for (const { file, offset, bytes } of pieces.flatMap(({ spans }) => spans).sort((a, b) => a.offset - b.offset)) {
    if (ends[file] !== offset) throw refuse("has pieces that overlap or leave a gap");
    ends[file] = offset + bytes;
  }
  if (files.some(({ bytes }, file) => ends[file] !== bytes)) throw refuse("has pieces that do not fill its files");
  return {
    files,
    pieces: pieces.map(({ hash, spans }) => ({
      ...checkHeader({ hash, partBytes: spans.map(({ bytes }) => bytes) }),
      spans,
    })),
    digest: createHash("sha256")
      .update(JSON.stringify([files, pieces]))
      .digest("hex")
      .slice(0, 16),
  };
}
