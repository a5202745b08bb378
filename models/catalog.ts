import { createHash } from "node:crypto";
import { readdir, readFile, rm } from "node:fs/promises";
import { isAbsolute, join } from "node:path";
import { z } from "zod";
import { writeFileAtomic } from "../core/atomic-file.js";
import { log } from "../core/log.js";
import { titanHome } from "../core/paths.js";
import { sizeOfFile } from "./hub/cache.js";

const Entry = z.object({
  version: z.literal(1),
  /** A repository, or the absolute path of a folder. */
  source: z.string(),
  /** As the user named it; empty for a folder. */
  revision: z.string(),
  /** The commit, or a fingerprint of the folder. */
  commit: z.string(),
  type: z.string(),
  /** Whether the source's name without a type means this entry. */
  isDefault: z.boolean(),
  /** Converted files are named relative to TITAN_HOME/models, so that the folder can move; pulled GGUFs absolutely. */
  files: z.array(z.object({ path: z.string(), bytes: z.int() })).min(1),
});

/** A model that is ready to run. One small file records each, so that processes never write the same one. */
export type CatalogEntry = z.infer<typeof Entry>;

export const modelsDir = (): string => titanHome("models");

export function shortHash(...parts: unknown[]): string {
  return createHash("sha256").update(JSON.stringify(parts)).digest("hex").slice(0, 12);
}

function recordPath({ source, revision, type }: CatalogEntry): string {
  return join(modelsDir(), "catalog", `${shortHash(source, revision, type)}.json`);
}

export function isConverted(entry: CatalogEntry): boolean {
  return entry.files.every(({ path }) => /^[^/]+\.gguf$/.test(path));
}

export function pathOf(entry: CatalogEntry, part: number = 0): string {
  const path = entry.files[part]?.path as string;
  return isAbsolute(path) ? path : join(modelsDir(), path);
}

export const bytesOf = (entry: CatalogEntry): number => entry.files.reduce((sum, { bytes }) => sum + bytes, 0);

/** The MODEL argument that means this entry. */
export function nameOf({ source, revision, type, isDefault }: CatalogEntry): string {
  return `${source}${revision === "main" || revision === "" ? "" : `@${revision}`}${isDefault ? "" : `:${type}`}`;
}

async function readEntry(path: string): Promise<CatalogEntry | undefined> {
  try {
    return Entry.parse(JSON.parse(await readFile(path, "utf8")));
  } catch {
    log.debug(`skipping ${path}, which is damaged or from another release`);
    return undefined;
  }
}

/** The entries whose files are all there, by name. */
export async function listModels(): Promise<CatalogEntry[]> {
  const folder = join(modelsDir(), "catalog");
  const entries: CatalogEntry[] = [];
  for (const name of await readdir(folder).catch(() => [])) {
    const entry = name.endsWith(".json") && (await readEntry(join(folder, name)));
    if (!entry) continue;
    const sizes = await Promise.all(entry.files.map((_, part) => sizeOfFile(pathOf(entry, part))));
    if (entry.files.every(({ bytes }, part) => bytes === sizes[part])) entries.push(entry);
  }
  return entries.sort((a, b) => nameOf(a).localeCompare(nameOf(b)));
}

/** Returns whether it deleted the file. Files in the hub's cache belong to other tools too, and always stay. */
async function deleteIfUnused(entry: CatalogEntry): Promise<boolean> {
  if (!isConverted(entry) || (await listModels()).some((other) => pathOf(other) === pathOf(entry))) return false;
  await rm(pathOf(entry), { force: true });
  return true;
}

/** Replaces an older commit of the same model, and deletes what that was converted to. */
export async function recordModel(entry: CatalogEntry): Promise<void> {
  const replaced = await readEntry(recordPath(entry));
  for (const other of entry.isDefault ? await listModels() : []) {
    if (other.isDefault && nameOf(other) === nameOf(entry) && other.type !== entry.type) {
      await writeFileAtomic(recordPath(other), JSON.stringify({ ...other, isDefault: false }));
    }
  }
  await writeFileAtomic(recordPath(entry), JSON.stringify(entry));
  if (replaced) await deleteIfUnused(replaced);
}

/** Returns the bytes freed. */
export async function forgetModel(entry: CatalogEntry): Promise<number> {
  await rm(recordPath(entry), { force: true });
  return (await deleteIfUnused(entry)) ? bytesOf(entry) : 0;
}
