import { readdir, realpath, stat } from "node:fs/promises";
import { dirname, join } from "node:path";
import { TitanError } from "../core/errors.js";
import { log } from "../core/log.js";
import { ggufVariants, matchingVariants, refuseSideFiles } from "./hub/gguf-variants.js";
import type { HubFile } from "./hub/listing.js";
import { checkpointFolders, isCheckpointWeights } from "./hub/side-files.js";

/** Reaches `snapshots/COMMIT/TYPE/model.gguf` from a repository's folder in the hub's cache. */
const MAX_DEPTH = 3;
/** Keeps the search short when the folder turns out to be a home folder or a whole disk. */
const MAX_ENTRIES = 10_000;

/** The visible files of a folder and its subfolders, with relative paths. The top level is always complete. */
export async function filesBelow(root: string): Promise<{ files: HubFile[]; isComplete: boolean }> {
  const files: HubFile[] = [];
  const folders = [{ folder: "", depth: 0 }];
  const visited = new Set([await realpath(root)]);
  for (const { folder, depth } of folders) {
    const names = await readdir(join(root, folder)).catch((error: unknown) => {
      if (depth === 0) throw error;
      return [];
    });
    if (depth > 0 && files.length + folders.length + names.length > MAX_ENTRIES) return { files, isComplete: false };
    for (const name of names.filter((entry) => !entry.startsWith(".")).sort()) {
      const path = join(folder, name);
      // A broken link counts as a file, so that the error which follows names it.
      const info = await stat(join(root, path)).catch(() => undefined);
      if (!info?.isDirectory()) {
        files.push({ path, bytes: info?.size ?? 0 });
      } else if (depth < MAX_DEPTH) {
        const real = await realpath(join(root, path));
        if (!visited.has(real)) folders.push({ folder: path, depth: depth + 1 });
        visited.add(real);
      }
    }
  }
  return { files, isComplete: true };
}

/** A GGUF's first part, or a folder of safetensors. */
export interface LocalModel {
  kind: "gguf" | "folder";
  path: string;
}

/** The models that the folder could mean: those of the type, or else those at the top, or else those below. */
function candidatesAmong(files: HubFile[], quant: string | undefined): LocalModel[] {
  const variants = ggufVariants(files);
  const ofType = quant === undefined ? [] : matchingVariants(variants, quant.trim().toLowerCase());
  const ggufs = (ofType.length > 0 ? ofType : variants).map(
    ({ files: [first] }): LocalModel => ({ kind: "gguf", path: first?.path as string }),
  );
  const atTop = ggufs.filter(({ path }) => dirname(path) === ".");
  if (atTop.length > 0) return atTop;
  if (ofType.length > 0) return ggufs;
  const checkpoints = checkpointFolders(files).map((path): LocalModel => ({ kind: "folder", path }));
  // As at the top, a GGUF beside safetensors is taken to be made from them.
  return [...ggufs.filter(({ path }) => !checkpoints.some((folder) => folder.path === dirname(path))), ...checkpoints];
}

/** Without any model the result is the folder itself, for the importer to say what is missing. */
async function search(folder: string, quant: string | undefined, ignored?: RegExp): Promise<LocalModel> {
  const itself: LocalModel = { kind: "folder", path: folder };
  if ((await readdir(folder)).some((name) => !name.startsWith(".") && isCheckpointWeights(name))) return itself;
  const { files: all, isComplete } = await filesBelow(folder);
  const files = all.filter(({ path }) => !ignored?.test(path));
  const candidates = candidatesAmong(files, quant);
  const [model] = candidates;
  if (!isComplete && !(model?.kind === "gguf" && dirname(model.path) === ".")) {
    throw new TitanError("invalid_input", `${folder} holds over ${MAX_ENTRIES} files, too many to search for a model`, {
      hint: "Name the model's own file or folder.",
    });
  }
  if (candidates.length > 1) {
    const what = candidates.every(({ kind }) => kind === "gguf") ? "GGUFs" : "models";
    throw new TitanError("invalid_input", `${folder} holds several ${what}`, {
      hint: `Name one: ${candidates.map(({ path }) => path).join(", ")}.`,
    });
  }
  if (
    model?.kind === "gguf" &&
    quant &&
    matchingVariants(ggufVariants(files), quant.trim().toLowerCase()).length === 0
  ) {
    log.warn(`${folder} has no GGUF named for the type ${quant}, so Titan takes ${model.path} as it is`);
  }
  if (model) return { ...model, path: join(folder, model.path) };
  refuseSideFiles(folder, files);
  return itself;
}

/** The one model in a folder. */
export function modelInFolder(folder: string, quant: string | undefined): Promise<LocalModel> {
  return search(folder, quant);
}

/** The one folder of safetensors in a folder, whatever GGUFs an earlier import has left there. */
export async function checkpointInFolder(folder: string): Promise<string> {
  const isFolder = (await stat(folder).catch(() => undefined))?.isDirectory();
  return isFolder ? (await search(folder, undefined, /\.gguf$/i)).path : folder;
}
