import { createHash, type Hash } from "node:crypto";
import { createReadStream } from "node:fs";
import { mkdir, open, rename, rm } from "node:fs/promises";
import { dirname } from "node:path";
import { TitanError } from "../../core/errors.js";
import { withLock } from "../../core/lock.js";
import { GiB, MiB } from "../../core/units.js";
import { blobPath, findCached, linkIntoSnapshot, lockPath, sizeOfFile, snapshotPath } from "./cache.js";
import { fileUrl, type HubFile, type Listing } from "./listing.js";
import { collect, HubOutage, type HubReply, hubGet, retrying } from "./request.js";

/** The hub refuses to send its largest files whole. At this size, a gigabit line asks once in nine seconds. */
const RANGE_BYTES = GiB;

interface DownloadOptions {
  /** The most to ask for in one request. */
  rangeBytes?: number;
  onBytes?: (doneBytes: number) => void;
  signal?: AbortSignal | undefined;
}

/** Not the name that the hub's own tools use, since they lock it in a way that Node cannot join. */
const partialPath = (listing: Listing, hash: string): string => `${blobPath(listing, hash)}.titan.incomplete`;

/** What is still to come of a file. */
export async function missingBytes(listing: Listing, file: HubFile): Promise<number> {
  if (await findCached(listing, file)) return 0;
  const partial = (file.hash && (await sizeOfFile(partialPath(listing, file.hash)))) || 0;
  return partial > file.bytes ? file.bytes : file.bytes - partial;
}

/** Where in the file a reply starts: a server that ignores ranges starts at 0. */
function startOf(reply: HubReply): number {
  return reply.status === 206 ? Number(/^bytes (\d+)-/.exec(reply.headers.get("content-range") ?? "")?.[1]) : 0;
}

/** The body from `offset` on, whether or not the server honoured the range. */
async function* bytesFrom(reply: HubReply, offset: number): AsyncGenerator<Uint8Array> {
  let skip = offset - startOf(reply);
  for await (const piece of reply.body) {
    if (!(skip >= 0)) throw new HubOutage("it sent another range than was asked for");
    if (skip < piece.length) yield piece.subarray(skip);
    skip = Math.max(0, skip - piece.length);
  }
}

function hasherFor({ hash, isLfs, bytes }: HubFile): Hash {
  const hasher = createHash(hash?.length === 40 ? "sha1" : "sha256");
  return isLfs ? hasher : hasher.update(`blob ${bytes}\0`);
}

/** Completes the partial file, and returns the hash of all of it. */
async function fill(listing: Listing, file: HubFile, path: string, options: DownloadOptions): Promise<string> {
  const { signal, onBytes, rangeBytes = RANGE_BYTES } = options;
  const hash = hasherFor(file);
  if (((await sizeOfFile(path)) ?? 0) > file.bytes) await rm(path);
  const output = await open(path, "a");
  try {
    let done = 0;
    for await (const piece of createReadStream(path, { highWaterMark: 4 * MiB, signal })) {
      hash.update(piece);
      done += piece.length;
    }
    const attempt = async (): Promise<void> => {
      const end = Math.min(done + rangeBytes, file.bytes);
      const rest = done > 0 ? `bytes=${done}-` : undefined;
      const range = file.bytes > rangeBytes ? `bytes=${done}-${end - 1}` : rest;
      const reply = await hubGet({ repo: listing.repo, url: fileUrl(listing, file), range, signal });
      for await (const received of bytesFrom(reply, done)) {
        const piece = received.subarray(0, file.bytes - done);
        await output.appendFile(piece);
        hash.update(piece);
        done += piece.length;
        if (done === file.bytes) return;
        onBytes?.(done);
      }
      if (done < end) throw new HubOutage(`${file.path} ended early`);
    };
    while (done < file.bytes) await retrying(attempt, { signal, progress: () => done });
    await output.sync();
    return hash.digest("hex");
  } finally {
    await output.close();
  }
}

/** Brings a file into the cache, resuming an earlier try. It appears there only once its hash is right. */
export async function downloadFile(listing: Listing, file: HubFile, options: DownloadOptions = {}): Promise<string> {
  const { hash } = file;
  const path = snapshotPath(listing, file.path);
  const isThere = async (): Promise<boolean> => (await findCached(listing, file)) === path;
  if (!hash || (await isThere())) return path;
  await withLock(lockPath(listing, hash), `the download of ${file.path}`, options.signal, async () => {
    if (await isThere()) return;
    const blob = blobPath(listing, hash);
    if (!(await findCached(listing, file))) {
      const partial = partialPath(listing, hash);
      await mkdir(dirname(blob), { recursive: true });
      const actual = await fill(listing, file, partial, options);
      if (actual !== hash) {
        await rm(partial);
        throw new TitanError("data_loss", `${file.path} of ${listing.repo} arrived with hash ${actual}, not ${hash}`, {
          hint: "The damaged copy is removed. Run the command again to download it anew.",
        });
      }
      await rename(partial, blob);
    }
    await linkIntoSnapshot(blob, path);
  });
  return path;
}

/** A piece of a file, straight from the hub. It is shorter only at the file's end. */
export function fetchRange(
  listing: Listing,
  file: HubFile,
  offset: number,
  length: number,
  signal?: AbortSignal,
): Promise<Buffer> {
  const wanted = Math.min(length, file.bytes - offset);
  const attempt = async (): Promise<Buffer> => {
    if (wanted <= 0) return Buffer.alloc(0);
    const range = `bytes=${offset}-${offset + wanted - 1}`;
    const reply = await hubGet({ repo: listing.repo, url: fileUrl(listing, file), range, signal });
    const bytes = await collect(bytesFrom(reply, offset), wanted);
    if (bytes.length < wanted) throw new HubOutage(`${file.path} ended early`);
    return bytes;
  };
  return retrying(attempt, { signal });
}
