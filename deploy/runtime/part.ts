import { spawn } from "node:child_process";
import { createHash } from "node:crypto";
import { once } from "node:events";
import { createReadStream, existsSync, mkdirSync, readFileSync, statSync, symlinkSync } from "node:fs";
import { mkdtemp, readdir, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { text } from "node:stream/consumers";
import { createGzip } from "node:zlib";
import { writeAtomically, writeFileAtomic } from "../../core/atomic-file.js";
import { TitanError } from "../../core/errors.js";
import { titanHome } from "../../core/paths.js";
import { MiB } from "../../core/units.js";

const CACHE_VERSION = 1;
const TAR_TIMEOUT_MS = 10 * 60_000;

/** Some files that travel together. A machine that has a part with this id is not sent it again. */
export interface Part {
  /** Its name and the hash of its content. */
  id: string;
  /** Unpacked. */
  bytes: number;
  /** The path of a .tar.gz, made on first use. */
  archive(): Promise<string>;
}

/** Each file's path within a part, and where it is on this machine. */
export type Sources = Iterable<readonly [file: string, source: string]>;

export const within = (folder: string, files: string[]): Sources => files.map((file) => [file, resolve(folder, file)]);

const cacheDir = (name: string): string => titanHome("cache", "runtime", name);

async function hashFiles(sources: Sources): Promise<string> {
  const hash = createHash("sha256");
  for (const [file, path] of sources) {
    const { size } = statSync(path);
    hash.update(`${file}\0${size}\0`);
    if (size < MiB) hash.update(readFileSync(path));
    else for await (const chunk of createReadStream(path, { highWaterMark: MiB })) hash.update(chunk);
  }
  return hash.digest("hex").slice(0, 16);
}

/** The fastest level halves the bytes. Higher ones cost more time than a LAN would save. */
async function writeArchive(path: string, folder: string, files: string[]): Promise<void> {
  await writeAtomically(path, async (file) => {
    const tar = spawn("tar", ["-chf", "-", "--no-xattrs", "--null", "-T", "-"], {
      cwd: folder,
      env: { ...process.env, COPYFILE_DISABLE: "1" },
      timeout: TAR_TIMEOUT_MS,
    });
    tar.stdin.on("error", () => {}).end(files.join("\0"));
    const written = writeFile(file, tar.stdout.pipe(createGzip({ level: 1, chunkSize: MiB })));
    const [[code], errors] = await Promise.all([once(tar, "close"), text(tar.stderr), written]);
    if (code === 0) return;
    throw new TitanError("unavailable", `could not pack Titan: ${errors.trim()}`, {
      hint: "If a build was running, let it finish. Then run the command again.",
    });
  });
}

/** The files are gathered as links, which tar follows. */
async function pack(name: string, id: string, sources: Sources): Promise<string> {
  const path = join(cacheDir(name), `${id}.tar.gz`);
  if (existsSync(path)) return path;
  const links = await mkdtemp(join(tmpdir(), "titan-part-"));
  try {
    for (const [file, source] of sources) {
      mkdirSync(dirname(join(links, file)), { recursive: true });
      symlinkSync(source, join(links, file));
    }
    await writeArchive(
      path,
      links,
      Array.from(sources, ([file]) => file),
    );
  } finally {
    await rm(links, { recursive: true, force: true });
  }
  const stale = (await readdir(cacheDir(name))).filter((file) => file.endsWith(".tar.gz") && !file.startsWith(id));
  await Promise.all(stale.map((file) => rm(join(cacheDir(name), file), { force: true })));
  return path;
}

/** Files are read only if one's size or time has changed since the last call. */
export async function describeFiles(name: string, sources: Sources): Promise<Part> {
  const files = [...sources].sort(([a], [b]) => (a < b ? -1 : 1));
  const stats = files.map(([, source]) => statSync(source));
  const listing = JSON.stringify([files, stats.map(({ size, mtimeMs }) => [size, mtimeMs])]);
  const stamp = `${CACHE_VERSION} ${createHash("sha256").update(listing).digest("hex")} `;
  const notePath = join(cacheDir(name), "hash");
  const note = await readFile(notePath, "utf8").catch(() => "");
  let hash = note.startsWith(stamp) ? /^\w{16}$/.exec(note.slice(stamp.length))?.[0] : undefined;
  if (!hash) {
    hash = await hashFiles(files);
    await writeFileAtomic(notePath, stamp + hash);
  }
  const id = `${name}-${hash}`;
  let archive: Promise<string> | undefined;
  return {
    id,
    bytes: stats.reduce((sum, { size }) => sum + size, 0),
    archive: () => (archive ??= pack(name, id, files)),
  };
}
