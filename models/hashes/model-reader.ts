import { type FileHandle, open } from "node:fs/promises";
import { TitanError } from "../../core/errors.js";
import { identityOf } from "../../core/file-identity.js";
import { readSpans, type Span } from "../../core/spans.js";
import type { ModelLayout } from "../layout.js";

/** Reads a model's bytes, and notices if its files change meanwhile. */
export class ModelReader {
  readonly paths: string[];
  /** Of the files as they were on opening. */
  readonly identity: string;
  readonly #files: FileHandle[] = [];

  private constructor(paths: string[], identity: string) {
    this.paths = paths;
    this.identity = identity;
  }

  /** Passes a reader to `use`. If the files have changed by the end, that is the error, whatever else went wrong. */
  static async with<Result>(layout: ModelLayout, use: (reader: ModelReader) => Promise<Result>): Promise<Result> {
    const paths = layout.files.map(({ path }) => path);
    const reader = new ModelReader(paths, await identityOf(paths));
    try {
      for (const { path, bytes } of layout.files) {
        const file = await open(path);
        reader.#files.push(file);
        if ((await file.stat()).size !== bytes) throw reader.#changed();
      }
      return await use(reader).finally(() => reader.checkUnchanged());
    } finally {
      await Promise.all(reader.#files.map((file) => file.close()));
    }
  }

  /** Fills each of `targets` from its span. */
  async read(spans: readonly Span[], targets: readonly Buffer[]): Promise<void> {
    if (!(await readSpans(this.#files, spans, targets))) throw this.#changed();
  }

  async checkUnchanged(): Promise<void> {
    if ((await identityOf(this.paths)) !== this.identity) throw this.#changed();
  }

  #changed(): TitanError {
    return new TitanError("data_loss", `the model ${this.paths[0]} changed while it was being read`, {
      hint: "Wait until nothing is writing to it, and run the command again.",
    });
  }
}
