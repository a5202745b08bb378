import { existsSync, mkdirSync, mkdtempSync, renameSync, rmSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { LLAMA_PACKAGE_VERSION } from "../locations.js";

const cacheDir = join(process.env.XDG_CACHE_HOME || join(homedir(), ".cache"), "titan", LLAMA_PACKAGE_VERSION);

/** The path of something that all checkouts share. The first time, `make` makes it in `scratch` and returns its path. */
export function cached(name: string, make: (scratch: string) => string): string {
  const kept = join(cacheDir, name);
  if (existsSync(kept)) return kept;
  mkdirSync(cacheDir, { recursive: true });
  const scratch = mkdtempSync(join(cacheDir, "unfinished-"));
  try {
    renameSync(make(scratch), kept);
    return kept;
  } catch (error) {
    // Another build may have cached it meanwhile.
    if (existsSync(kept)) return kept;
    throw error;
  } finally {
    rmSync(scratch, { recursive: true, force: true });
  }
}
