import { execFileSync } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { packageRoot, titanVersion } from "../../../core/paths.js";
import type { Provenance } from "./records.js";

/** The commit that was built, else the checkout's. */
export function titanCommit(): string | null {
  const noted = join(packageRoot, "dist", "commit");
  if (existsSync(noted)) return readFileSync(noted, "utf8").trim() || null;
  if (!existsSync(join(packageRoot, ".git"))) return null;
  try {
    const args = ["-C", packageRoot, "describe", "--always", "--dirty", "--abbrev=40"];
    return execFileSync("git", args, { encoding: "utf8", stdio: "pipe", timeout: 5000 }).trim();
  } catch {
    return null;
  }
}

/** What is the same for every record of a command. */
export function commandProvenance(tag: string | undefined, seed: number): Omit<Provenance, "model" | "model_hash"> {
  const quoted = (word: string): string =>
    /^[\w%+,./:=@-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
  const command = ["titan", ...process.argv.slice(2)].map(quoted).join(" ");
  return { command, tag: tag ?? null, seed, titan_version: titanVersion, commit: titanCommit() };
}
