import { createHash } from "node:crypto";
import { readFile } from "node:fs/promises";
import { setTimeout as sleep } from "node:timers/promises";
import { writeFileAtomic } from "../core/atomic-file.js";
import { messageOf } from "../core/errors.js";
import { log } from "../core/log.js";
import { titanHome } from "../core/paths.js";
import type { ExpertCache } from "./expert-cache.js";

const VERSION = 1;
const FILL_POLL_MS = 10;

/** A model's most valuable experts on this node, kept between runs. It is only a hint, so a bad file is ignored. */
export class HotSetFile {
  readonly path: string;

  /** `identity` is any JSON value that tells models apart. */
  constructor(identity: unknown) {
    const name = createHash("sha256").update(JSON.stringify(identity)).digest("hex").slice(0, 32);
    this.path = titanHome("hot-sets", `${name}.json`);
  }

  async read(): Promise<number[]> {
    try {
      const { version, experts } = JSON.parse(await readFile(this.path, "utf8"));
      return version === VERSION ? experts.filter(Number.isSafeInteger) : [];
    } catch {
      return [];
    }
  }

  /** A cache that has computed nothing knows no better than the file does. */
  async save(cache: ExpertCache): Promise<void> {
    if (cache.cacheStatus().counters.expertRows === 0) return;
    await writeFileAtomic(this.path, JSON.stringify({ version: VERSION, experts: cache.hotSet() })).catch(
      (error: unknown) => log.debug(`cannot save ${this.path}: ${messageOf(error)}`),
    );
  }
}

/** Resolves once the background fill has ended. */
export async function filled(cache: Pick<ExpertCache, "cacheStatus">): Promise<void> {
  while (cache.cacheStatus().filling) await sleep(FILL_POLL_MS);
}
