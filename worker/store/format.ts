import { mkdir, readdir, readFile } from "node:fs/promises";
import { join } from "node:path";
import { writeFileAtomic } from "../../core/atomic-file.js";
import { errnoOf, messageOf, TitanError, toTitanError } from "../../core/errors.js";
import { fullDiskAccessHint } from "./full-disk-access-macos.js";

const STORE_VERSION = 1;
export const FORMAT_FILE = "titan-store.json";
const OWN_FOLDERS = ["objects", "incoming", "pins", "whole-models"];

function versionIn(text: string): unknown {
  try {
    return JSON.parse(text).version;
  } catch {
    return undefined;
  }
}

async function create(dir: string): Promise<void> {
  await mkdir(dir, { recursive: true });
  const names = await readdir(dir);
  // Titan deletes files from these folders, so it takes over none that it did not make.
  const foreign = names.includes(FORMAT_FILE) ? undefined : names.find((name) => OWN_FOLDERS.includes(name));
  if (foreign) {
    throw new TitanError("invalid_input", `${dir} is not a Titan store, and already has a folder "${foreign}"`, {
      hint: "Choose another folder with --store, or with store: in cluster.yaml.",
    });
  }
  await writeFileAtomic(join(dir, FORMAT_FILE), `${JSON.stringify({ version: STORE_VERSION })}\n`);
}

/** Makes `dir` a store if it is none yet, and refuses one of another version. */
export async function ensureStoreFormat(dir: string): Promise<void> {
  const path = join(dir, FORMAT_FILE);
  let version: unknown;
  try {
    version = await readFile(path, "utf8").then(versionIn, async (error: unknown) => {
      if (errnoOf(error) !== "ENOENT") throw error;
      await create(dir);
      return STORE_VERSION;
    });
  } catch (cause) {
    if (cause instanceof TitanError) throw cause;
    throw new TitanError(toTitanError(cause).code, `cannot keep a store in ${dir}: ${messageOf(cause)}`, {
      hint:
        fullDiskAccessHint(cause) ??
        "Check that its disk is mounted, writable and not full, or choose another folder with --store.",
      cause,
    });
  }
  if (version === STORE_VERSION) return;
  const found = typeof version === "number" ? `has format ${version}` : `has a damaged ${FORMAT_FILE}`;
  throw new TitanError("incompatible", `the store ${dir} ${found}, and this Titan reads format ${STORE_VERSION}`, {
    hint: "Update Titan, or move the folder away: `titan deploy` fills a new one.",
  });
}
