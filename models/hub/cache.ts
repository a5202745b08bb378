import { mkdir, readdir, readFile, rename, rm, stat, symlink } from "node:fs/promises";
import { dirname, join, relative } from "node:path";
import { writeFileAtomic } from "../../core/atomic-file.js";
import { errnoOf } from "../../core/errors.js";
import { GIT_HASH, type HubFile, type Listing } from "./listing.js";
import type { HubName } from "./name.js";
import { hubCacheDir } from "./settings.js";

// The hub's standard layout: blobs/HASH holds the bytes, snapshots/COMMIT/PATH links to them, refs/BRANCH names a commit.

function repoDir(repo: string): string {
  return join(hubCacheDir(), `models--${repo.replace("/", "--")}`);
}

export function snapshotPath({ repo, commit }: Pick<Listing, "repo" | "commit">, path = ""): string {
  return join(repoDir(repo), "snapshots", commit, path);
}

export function blobPath({ repo }: Listing, hash: string): string {
  return join(repoDir(repo), "blobs", hash);
}

export function lockPath({ repo }: Listing, hash: string): string {
  return join(repoDir(repo), `.titan-${hash}.lock`);
}

/** Undefined for anything but a file, or a link to one. */
export async function sizeOfFile(path: string): Promise<number | undefined> {
  const info = await stat(path).catch(() => undefined);
  return info?.isFile() ? info.size : undefined;
}

/** Where the whole file already lies, if anywhere. Another commit may have brought its blob. */
export async function findCached(listing: Listing, file: HubFile): Promise<string | undefined> {
  for (const path of [snapshotPath(listing, file.path), ...(file.hash ? [blobPath(listing, file.hash)] : [])]) {
    if ((await sizeOfFile(path)) === file.bytes) return path;
  }
  return undefined;
}

export async function linkIntoSnapshot(blob: string, link: string): Promise<void> {
  await mkdir(dirname(link), { recursive: true });
  await rm(link, { force: true });
  try {
    await symlink(relative(dirname(link), blob), link);
  } catch (error) {
    // Some external disks have no links.
    if (!["EPERM", "ENOTSUP", "ENOSYS"].includes(errnoOf(error) ?? "")) throw error;
    await rename(blob, link);
  }
}

function readRef({ repo, revision }: HubName): Promise<string | undefined> {
  return readFile(join(repoDir(repo), "refs", revision), "utf8").then(
    (text) => text.trim(),
    () => undefined,
  );
}

export async function saveRef(name: HubName, commit: string): Promise<void> {
  if (name.revision === commit || (await readRef(name)) === commit) return;
  await writeFileAtomic(join(repoDir(name.repo), "refs", name.revision), commit);
}

/** The files of a revision that are in the cache, whichever tool put them there. */
export async function cachedListing(name: HubName): Promise<Listing | undefined> {
  const commit = GIT_HASH.test(name.revision) ? name.revision : await readRef(name);
  if (!commit || !GIT_HASH.test(commit)) return undefined;
  const listing: Listing = { repo: name.repo, commit, files: [] };
  for (const path of await readdir(snapshotPath(listing), { recursive: true }).catch(() => [])) {
    const bytes = await sizeOfFile(snapshotPath(listing, path));
    if (bytes !== undefined) listing.files.push({ path, bytes });
  }
  return listing;
}
