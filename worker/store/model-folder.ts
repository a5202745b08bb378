import { readdir, readFile, rm, stat } from "node:fs/promises";
import { join } from "node:path";
import { writeFileAtomic } from "../../core/atomic-file.js";
import { identityOf } from "../../core/file-identity.js";
import { sumOf } from "../../proto/record.js";
import type { Manifest } from "./model-manifest.js";

const DRAFT = /^\.(.*)\.[0-9a-f]{16}\.partial$/s;

/** What the files take on disk. A draft has holes, which take nothing. */
export async function allocatedBytes(paths: readonly string[]): Promise<number> {
  const infos = await Promise.all(paths.map((path) => stat(path).catch(() => undefined)));
  return sumOf(infos.map((info) => (info ? Math.min(info.size, info.blocks * 512) : 0)));
}

/** Where whole models are kept. Beside each is a hidden receipt, and while it arrives a hidden draft. */
export class ModelFolder {
  readonly dir: string;

  constructor(dir: string) {
    this.dir = dir;
  }

  pathsOf({ files }: Manifest): string[] {
    return files.map(({ name }) => join(this.dir, name));
  }

  /** Named by content, so that whoever writes to a draft writes the same bytes. */
  draftsOf({ files, digest }: Manifest): string[] {
    return files.map(({ name }) => join(this.dir, `.${name}.${digest}.partial`));
  }

  /** Whether the files were verified as this model, and are untouched since. */
  async hasReceipt(manifest: Manifest): Promise<boolean> {
    return (await readFile(this.#receiptPath(manifest), "utf8").catch(() => "")) === (await this.#receipt(manifest));
  }

  async writeReceipt(manifest: Manifest): Promise<void> {
    await writeFileAtomic(this.#receiptPath(manifest), await this.#receipt(manifest));
  }

  /** Removes the drafts that `unwanted` picks by their model file's name and their own path. Returns their size. */
  async removeDrafts(unwanted: (name: string, path: string) => boolean, dryRun = false): Promise<number> {
    const paths = (await this.#names()).flatMap((draft) => {
      const name = DRAFT.exec(draft)?.[1];
      return name && unwanted(name, join(this.dir, draft)) ? [join(this.dir, draft)] : [];
    });
    const bytes = await allocatedBytes(paths);
    if (!dryRun) await Promise.all(paths.map((path) => rm(path, { force: true })));
    return bytes;
  }

  async usedBytes(): Promise<number> {
    return allocatedBytes((await this.#names()).map((name) => join(this.dir, name)));
  }

  #names(): Promise<string[]> {
    return readdir(this.dir).catch(() => []);
  }

  #receiptPath({ files }: Manifest): string {
    return join(this.dir, `.${files[0]?.name}.json`);
  }

  async #receipt(manifest: Manifest): Promise<string> {
    return `${JSON.stringify({ version: 1, digest: manifest.digest, files: await identityOf(this.pathsOf(manifest)) })}\n`;
  }
}
