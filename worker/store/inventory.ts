import { readdir, stat } from "node:fs/promises";
import { join } from "node:path";
import { mapConcurrently } from "../../core/concurrently.js";
import type { ExpertHash } from "../../core/ids.js";

/** Enough to keep libuv's pool busy, and few enough that other work waits little. */
export const STATS_AT_ONCE = 16;

/** A folder's time has steps of up to 2 s, so a change this soon after the last one may not show in it. */
const SETTLED_MS = 2500;

export interface StoredRecord {
  hash: ExpertHash;
  bytes: number;
}

/** Lists the records. It reads a folder again only after a change, whichever process made it. */
export class Inventory {
  readonly #objectsDir: string;
  readonly #folders = new Map<string, { mtimeMs: number; records: StoredRecord[] }>();

  constructor(objectsDir: string) {
    this.#objectsDir = objectsDir;
  }

  async list(): Promise<StoredRecord[]> {
    const prefixes = (await readdir(this.#objectsDir).catch(() => [])).filter((name) => /^[0-9a-f]{2}$/.test(name));
    return (await mapConcurrently(prefixes, STATS_AT_ONCE, (prefix) => this.#listFolder(prefix))).flat();
  }

  async #listFolder(prefix: string): Promise<StoredRecord[]> {
    const folder = join(this.#objectsDir, prefix);
    const startMs = Date.now();
    const mtimeMs = (await stat(folder).catch(() => undefined))?.mtimeMs ?? startMs;
    const known = this.#folders.get(prefix);
    if (known?.mtimeMs === mtimeMs) return known.records;
    const records: StoredRecord[] = [];
    for (const name of await readdir(folder).catch(() => [])) {
      if (!/^[0-9a-f]{32}$/.test(name) || !name.startsWith(prefix)) continue;
      const info = await stat(join(folder, name)).catch(() => undefined);
      if (info?.isFile()) records.push({ hash: name as ExpertHash, bytes: info.size });
    }
    if (startMs - mtimeMs > SETTLED_MS) this.#folders.set(prefix, { mtimeMs, records });
    return records;
  }
}
