import { type FileHandle, open } from "node:fs/promises";
import { readSpans, writeFully } from "../../core/spans.js";
import { MiB } from "../../core/units.js";
import { addon } from "../../native/addon.js";
import { partsOf, recordBytes } from "../../proto/record.js";
import type { Piece } from "./model-manifest.js";
import { matchesHash } from "./record-file.js";

/** How much may pass through the page cache before it is dropped. */
const CACHED_BYTES = 64 * MiB;

/** A model's files, read and written by the piece. */
export class PieceFiles {
  readonly #files: (FileHandle | undefined)[] = [];
  #cachedBytes = 0;
  #writable = false;

  /** An absent file has no pieces. */
  async openToRead(paths: readonly string[]): Promise<this> {
    for (const path of paths) this.#add(await open(path).catch(() => undefined));
    return this;
  }

  /** Keeps what the files hold. */
  async openToWrite(paths: readonly string[]): Promise<this> {
    this.#writable = true;
    for (const path of paths) {
      await (await open(path, "a")).close();
      this.#add(await open(path, "r+"));
    }
    return this;
  }

  /** The piece as a padded record, if the files hold it. */
  async read(piece: Piece): Promise<Buffer | undefined> {
    const record = Buffer.allocUnsafe(recordBytes(piece.partBytes));
    if (!(await readSpans(this.#files, piece.spans, partsOf(record, piece.partBytes)).catch(() => false)))
      return undefined;
    await this.#passed(record.length);
    return (await matchesHash(piece, record)) ? record : undefined;
  }

  async write(piece: Piece, record: Buffer): Promise<void> {
    for (const [index, part] of partsOf(record, piece.partBytes).entries()) {
      const span = piece.spans[index];
      const file = span && this.#files[span.file];
      if (file) await writeFully(file, part, span.offset);
    }
    await this.#passed(record.length);
  }

  /** Cuts each file to its size, and waits until the disk has it. */
  async finish(sizes: readonly number[]): Promise<void> {
    for (const [index, file] of this.#files.entries()) {
      await file?.truncate(sizes[index]);
      await file?.datasync();
    }
  }

  async close(): Promise<void> {
    for (const file of this.#files.splice(0)) {
      if (file) addon().uncache(file.fd);
      await file?.close();
    }
  }

  #add(file: FileHandle | undefined): void {
    if (file) addon().uncache(file.fd);
    this.#files.push(file);
  }

  async #passed(bytes: number): Promise<void> {
    this.#cachedBytes += bytes;
    if (this.#cachedBytes < CACHED_BYTES) return;
    this.#cachedBytes = 0;
    for (const file of this.#files) {
      if (this.#writable) await file?.datasync();
      if (file) addon().uncache(file.fd);
    }
  }
}
