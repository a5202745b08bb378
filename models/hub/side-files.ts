import { basename, dirname } from "node:path/posix";

/** The heads that guess tokens ahead for a model, by the names that llama.cpp gives them. */
export const DRAFT_KINDS = ["mtp", "eagle3", "dflash", "dspark"] as const;
export type DraftKind = (typeof DRAFT_KINDS)[number];

/** What lies beside a model and cannot run without it: a draft head, an image encoder or an importance matrix. */
export type SideKind = DraftKind | "mmproj" | "imatrix";

/** The kind that a path states outright. Whole models have `MTP` or `imatrix` in their names too, but further on. */
export function sideKindOf(path: string): SideKind | undefined {
  const folders = dirname(path).toLowerCase().split("/");
  const name = basename(path).toLowerCase();
  const [firstWord] = name.split(/[-._]/);
  if (/(^|[-._/])mmproj/i.test(path)) return "mmproj";
  if (name.startsWith("imatrix") || name.endsWith(".imatrix.gguf")) return "imatrix";
  return DRAFT_KINDS.find((kind) => kind === firstWord || folders.includes(kind));
}

/** The kind that a name mentions anywhere, which alone proves nothing. */
export function mentionedKind(name: string): SideKind | undefined {
  const words = name.toLowerCase().split(/[-._]/);
  return [...DRAFT_KINDS, "imatrix" as const].find((kind) => words.includes(kind));
}

/** Whether a file holds the weights of a model to import. */
export function isCheckpointWeights(path: string): boolean {
  return path.endsWith(".safetensors") && !sideKindOf(path);
}

/** The folders among the files that hold a model to import. */
export function checkpointFolders(files: { path: string }[]): string[] {
  const withWeights = new Set(files.filter(({ path }) => isCheckpointWeights(path)).map(({ path }) => dirname(path)));
  const configs = files.filter(({ path }) => basename(path) === "config.json");
  return configs.map(({ path }) => dirname(path)).filter((folder) => withWeights.has(folder));
}
