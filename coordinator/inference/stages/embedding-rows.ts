import { closeSync, openSync, readSync } from "node:fs";
import { TitanError } from "../../../core/errors.js";
import type { BlockRange, FileTensor } from "../../../models/outline.js";
import type { TableRows } from "../../../native/stage.js";
import type { Tables } from "../environment.js";
import type { LoadPlan } from "../load-plan.js";

/** Reads tokens' rows of the embedding tables, so that no worker has to hold those. */
export class EmbeddingRows implements Tables {
  readonly #descriptors: number[];
  readonly #tables = new WeakMap<BlockRange, FileTensor[]>();
  readonly #stages: LoadPlan["stages"];

  constructor({ layout, stages }: LoadPlan) {
    this.#stages = stages;
    this.#descriptors = layout.files.map(({ path }) => openSync(path, "r"));
  }

  /** Synchronous, since a row is a few kilobytes that the page cache usually has, and a token waits for it. */
  read(range: BlockRange, tokens: number[]): TableRows[] {
    const tables = this.#tables.get(range) ?? this.#tablesOf(range);
    this.#tables.set(range, tables);
    return tables.map(({ name, file, offset, bytes, shape: [, count = 1] }) => {
      const rowBytes = bytes / count;
      const rows = Buffer.allocUnsafe(rowBytes * tokens.length);
      for (const [at, token] of tokens.entries()) {
        if (!(token >= 0 && token < count)) throw new TitanError("invalid_input", `there is no token ${token}`);
        const got = readSync(this.#descriptors[file] ?? -1, rows, at * rowBytes, rowBytes, offset + token * rowBytes);
        if (got < rowBytes)
          throw new TitanError("data_loss", `could not read ${name}: got ${got} of ${rowBytes} bytes`);
      }
      return { name, rows };
    });
  }

  #tablesOf(range: BlockRange): FileTensor[] {
    const { outline, lastEmbeddingReader = 0 } = this.#stages ?? {};
    const isRead = ({ name }: FileTensor): boolean =>
      name !== "token_embd.weight" || range.first <= lastEmbeddingReader;
    return outline?.lookupTables(range).filter(isRead) ?? [];
  }

  close(): void {
    for (const descriptor of this.#descriptors.splice(0)) closeSync(descriptor);
  }
}
