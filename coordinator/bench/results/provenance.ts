import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { packageRoot, titanVersion } from "../../../core/paths.js";
import { ModelReader } from "../../cluster/transfer/model-reader.js";
import { type HashOptions, hashPieces } from "../../cluster/transfer/piece-hashes.js";
import { allPieces } from "../../cluster/transfer/pieces.js";
import type { ModelLayout } from "../../models/layout.js";
import type { Provenance } from "./records.js";

export function digestOf(value: unknown): string {
  return createHash("sha256").update(JSON.stringify(value)).digest("hex").slice(0, 32);
}

/** Covers every byte of the model. It shares the deploy's cache of hashes, so the files are read once. */
export async function modelHash(layout: ModelLayout, options: HashOptions): Promise<string> {
  const pieces = await ModelReader.with(layout, (reader) => hashPieces(reader, allPieces(layout), options));
  return digestOf(pieces.map(({ hash }) => hash));
}

/** The commit that was built, else the checkout's. */
function titanCommit(): string | null {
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
