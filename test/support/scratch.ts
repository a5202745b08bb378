import { mkdirSync, mkdtempSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { titanHome } from "../../core/paths.js";

/** A new folder that is removed after the test file. Its name has a space and an accent, as users' folders do. */
export function scratchDir() {
  return mkdtempSync(titanHome("scratch é-"));
}

/** A folder that outlives the run, for models that are slow to make. */
export function cacheDir(...segments) {
  const path = join(process.env.XDG_CACHE_HOME || join(homedir(), ".cache"), "titan", "tests", ...segments);
  mkdirSync(path, { recursive: true });
  return path;
}
