// A prompt cache's folder in memory. It outlives its machine's process, and it can fill up and spoil files.
import { crc32 } from "node:zlib";

export class FakeDisk {
  full = false;
  #world;
  /** By folder and name. */
  #folders = new Map();
  #writes = new Set();

  constructor(world) {
    this.#world = world;
  }

  #locate(path) {
    const cut = path.lastIndexOf("/");
    const folder = path.slice(0, cut);
    if (!this.#folders.has(folder)) this.#folders.set(folder, new Map());
    return [this.#folders.get(folder), path.slice(cut + 1)];
  }

  #get(path) {
    const [files, name] = this.#locate(path);
    if (!files.has(name)) throw Object.assign(new Error("no such file"), { code: "ENOENT" });
    return files.get(name);
  }

  list = async (folder) => [...(this.#folders.get(folder)?.keys() ?? [])];
  read = async (path, start, length) => this.#get(path).subarray(start, start + length);
  touch = async (path) => void this.#get(path);
  hash = async (chunks) => String(crc32(Buffer.concat(chunks)));

  remove = async (path) => {
    const [files, name] = this.#locate(path);
    files.delete(name);
  };

  write = async (path, chunks) => {
    const write = {};
    this.#writes.add(write);
    await this.#world.clock.sleep(this.#world.pick([1, 1, 40]));
    if (this.full) throw Object.assign(new Error("no space left on device"), { code: "ENOSPC" });
    const [files, name] = this.#locate(path);
    const bytes = Buffer.concat(chunks);
    // Nothing is synced, so a machine that dies may leave a file with its name and half its bytes.
    files.set(name, this.#writes.delete(write) ? bytes : bytes.subarray(0, bytes.length >> 1));
  };

  cutPower() {
    this.#writes.clear();
  }

  /** Loses a file, cuts it off, flips a bit of it, or puts another's bytes in its place. */
  spoil() {
    const { pick, random } = this.#world;
    const all = [...this.#folders.values()].flatMap((files) =>
      [...files].map(([name, bytes]) => ({ files, name, bytes })),
    );
    if (all.length === 0) return;
    const { files, name, bytes } = pick(all);
    const [at, flipped] = [random.below(bytes.length || 1), Buffer.from(bytes)];
    flipped[at] ^= 1 << random.below(8);
    const spoiled = pick([undefined, bytes.subarray(0, at), flipped, flipped, pick(all).bytes]);
    spoiled ? files.set(name, spoiled) : files.delete(name);
  }
}
