import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { messageOf } from "../../core/errors.js";
import { log } from "../../core/log.js";
import { ownedName, sweepOwned } from "./owned-files.js";

/** The records in use. Each pin is also a file, for other workers that share the store. */
export class Pins {
  readonly #folder: string;
  readonly #own = new Set<ReadonlySet<string>>();

  constructor(folder: string) {
    this.#folder = folder;
  }

  /** Holds until the returned function is called, or the process ends. */
  add(hashes: Iterable<string>): () => void {
    const pinned = new Set(hashes);
    const path = join(this.#folder, ownedName());
    this.#own.add(pinned);
    // A full or read-only disk must not stop a worker from serving what it has.
    const tolerate = (change: () => void): void => {
      try {
        change();
      } catch (error) {
        log.debug(`cannot update ${path}: ${messageOf(error)}`);
      }
    };
    tolerate(() => {
      mkdirSync(this.#folder, { recursive: true });
      writeFileSync(path, [...pinned].join("\n"));
    });
    return () => {
      this.#own.delete(pinned);
      tolerate(() => rmSync(path, { force: true }));
    };
  }

  /** The test knows the pins of other processes as of now, and those of this one as of each use. */
  async inUse(): Promise<(hash: string) => boolean> {
    const lists = await Promise.all(
      (await sweepOwned(this.#folder)).map((path) => readFile(path, "utf8").catch(() => "")),
    );
    const listed = new Set(lists.flatMap((list) => list.split("\n")));
    return (hash) => listed.has(hash) || [...this.#own].some((pinned) => pinned.has(hash));
  }
}
