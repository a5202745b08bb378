import { mkdir, open, readdir, rm, rmdir, stat, utimes } from "node:fs/promises";
import { dirname, join, relative, sep } from "node:path";
import { writeAtomically } from "../core/atomic-file.js";
import { mapConcurrently } from "../core/concurrently.js";
import { TitanError } from "../core/errors.js";
import { spareBytesAt } from "../core/spare-disk.js";
import { sum } from "../core/statistics.js";
import { addon } from "./addon.js";

export const PROMPT_FOLDER = "prompt-cache";

/** Other processes may share the folder, so its size is counted again after this long. */
const RECOUNT_MS = 60_000;
/** A full folder is emptied to this share of its limit, so that it is not counted for every file. */
const LOW_WATER = 0.9;
const STATS_AT_ONCE = 16;
/** MODEL/PARENT/KEY.FIRST-END, or what a killed writer left of one. Nothing else in the folder is Titan's. */
const OWN_FILE = /^[^/]+\/[0-9a-f]{32}\/[0-9a-f]{32}\.\d+-\d+(\.[-0-9a-f]+\.tmp)?$/;

/** Where a node keeps the prompt cache's files. Paths are relative. The simulation brings another. */
export interface PromptDisk {
  /** Empty if there is no such folder. */
  list(folder: string): Promise<string[]>;
  /** Gives fewer bytes where the file ends. */
  read(path: string, start: number, length: number): Promise<Buffer>;
  /** The files with the earliest `usedAtMs` go first when room is needed. */
  write(path: string, chunks: Uint8Array[], usedAtMs: number): Promise<void>;
  touch(path: string, usedAtMs: number): Promise<void>;
  remove(path: string): Promise<void>;
  hash(chunks: Uint8Array[]): Promise<string>;
}

/** What one model has in a prompt cache. */
export interface CachedModel {
  model: string;
  files: number;
  bytes: number;
  usedAtMs: number;
}

interface CachedFile {
  path: string;
  bytes: number;
  usedAtMs: number;
}

/** The prompt cache's folder, within a limit. It holds users' conversations, so only its owner may read it. */
export class PromptFolder implements PromptDisk {
  readonly dir: string;
  readonly #limitBytes: () => Promise<number>;
  #room = { leftBytes: 0, countedAtMs: -Infinity };

  /** `home` is the coordinator's state folder, or a worker's store. */
  constructor(home: string, limitBytes: () => Promise<number> = async () => 0) {
    this.dir = join(home, PROMPT_FOLDER);
    this.#limitBytes = limitBytes;
  }

  /** Applies the limit in the background, since it may be lower than when the files were written. */
  trimmed(): this {
    void this.makeRoom(0).catch(() => {});
    return this;
  }

  list(folder: string): Promise<string[]> {
    return readdir(join(this.dir, folder)).catch(() => []);
  }

  async read(path: string, start: number, length: number): Promise<Buffer> {
    const file = await open(join(this.dir, path));
    try {
      const bytes = Buffer.allocUnsafe(Math.max(0, Math.min(length, (await file.stat()).size - start)));
      return bytes.subarray(0, (await file.read(bytes, 0, bytes.length, start)).bytesRead);
    } finally {
      await file.close();
    }
  }

  /** It is not synced: hashes tell a file that a power cut has spoiled, and it costs only computing again. */
  async write(path: string, chunks: Uint8Array[], usedAtMs: number): Promise<void> {
    const bytes = sum(chunks.map(({ length }) => length));
    await mkdir(this.dir, { recursive: true, mode: 0o700 });
    await this.makeRoom(bytes);
    if (this.#room.leftBytes < bytes) throw new TitanError("resource_exhausted", "the disk or its limit has no room");
    this.#room.leftBytes -= bytes;
    const write: Parameters<typeof writeAtomically>[1] = async (file) => {
      for (const chunk of chunks) await file.writeFile(chunk);
      await file.utimes(usedAtMs / 1000, usedAtMs / 1000);
    };
    await writeAtomically(join(this.dir, path), write, { mode: 0o600, sync: false });
  }

  touch(path: string, usedAtMs: number): Promise<void> {
    return utimes(join(this.dir, path), usedAtMs / 1000, usedAtMs / 1000);
  }

  async remove(path: string): Promise<void> {
    await rm(join(this.dir, path), { force: true });
    // Each fails unless it is empty.
    for (const folder of [dirname(path), dirname(dirname(path))]) await rmdir(join(this.dir, folder)).catch(() => {});
  }

  hash(chunks: Uint8Array[]): Promise<string> {
    return addon().hashParts(chunks);
  }

  /** Removes the least recently used files until `bytes` more fit. None goes for a file that would never fit. */
  async makeRoom(bytes: number): Promise<void> {
    if (this.#room.leftBytes >= bytes && Date.now() - this.#room.countedAtMs < RECOUNT_MS) return;
    const files = await this.#files();
    let usedBytes = sum(files.map((file) => file.bytes));
    const limitBytes = Math.min(await this.#limitBytes(), usedBytes + (await spareBytesAt(dirname(this.dir))));
    const wantedBytes = bytes > limitBytes ? 0 : bytes;
    const keptBytes = usedBytes + wantedBytes > limitBytes ? LOW_WATER * limitBytes - wantedBytes : usedBytes;
    for (const file of files.sort((a, b) => a.usedAtMs - b.usedAtMs)) {
      if (usedBytes <= keptBytes) break;
      await this.remove(file.path);
      usedBytes -= file.bytes;
    }
    this.#room = { leftBytes: limitBytes - usedBytes, countedAtMs: Date.now() };
  }

  /** What it holds, the most recently used first. With `clear`, that is then removed. */
  async survey(clear: boolean): Promise<CachedModel[]> {
    const models = new Map<string, CachedModel>();
    for (const { path, bytes, usedAtMs } of await this.#files()) {
      const [model = ""] = path.split(/[@/]/);
      const known = models.get(model) ?? { model, files: 0, bytes: 0, usedAtMs };
      const totals = { files: known.files + 1, bytes: known.bytes + bytes };
      models.set(model, { model, ...totals, usedAtMs: Math.max(known.usedAtMs, usedAtMs) });
      if (clear) await this.remove(path);
    }
    if (clear) await rmdir(this.dir).catch(() => {});
    return [...models.values()].sort((a, b) => b.usedAtMs - a.usedAtMs);
  }

  async #files(): Promise<CachedFile[]> {
    const entries = await readdir(this.dir, { recursive: true, withFileTypes: true }).catch(() => []);
    const paths = entries.map(({ parentPath, name }) => relative(this.dir, parentPath + sep + name));
    const files = await mapConcurrently(
      paths.filter((path) => OWN_FILE.test(path)),
      STATS_AT_ONCE,
      async (path) => {
        const info = await stat(join(this.dir, path)).catch(() => undefined);
        return info ? [{ path, bytes: info.size, usedAtMs: info.mtimeMs }] : [];
      },
    );
    return files.flat();
  }
}
