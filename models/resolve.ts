import { basename } from "node:path";
import { TitanError } from "../core/errors.js";
import { type CatalogEntry, isConverted, listModels, pathOf } from "./catalog.js";
import { sideKindOf } from "./hub/side-files.js";
import { canonicalType } from "./import/weight-types.js";
import { adoptFolder, folderFingerprint } from "./import-folder.js";
import { locateModel, type ModelSource } from "./locate.js";
import { type PullOptions, pullModel } from "./pull.js";

export interface ResolveOptions extends PullOptions {
  /** The same as `:quant` in the name. */
  type?: string | undefined;
}

/** A model that is not a GGUF on this machine to begin with. */
export type Fetchable = Exclude<ModelSource, { kind: "gguf" }>;

/** `locateModel`, with a type that was given apart from the name. */
export async function locateWithType(spec: string, type: string | undefined): Promise<ModelSource> {
  const source = await locateModel(spec, type);
  if (source.kind === "gguf" || type === undefined) return source;
  const named = source.kind === "hub" ? source.name.quant : source.quant;
  if (named && canonicalType(named) !== canonicalType(type)) {
    throw new TitanError("invalid_input", `${spec} names the type ${named}, but --type says ${type}`, {
      hint: "Leave one of them out.",
    });
  }
  const quant = type.trim().toLowerCase();
  return source.kind === "hub" ? { kind: "hub", name: { ...source.name, quant } } : { ...source, quant };
}

function hasType(entry: CatalogEntry, quant: string | undefined): boolean {
  // Only its whole path means a side file, even one that an earlier release recorded as the default.
  const inRepo = pathOf(entry).split(`/snapshots/${entry.commit}/`)[1];
  if (inRepo && sideKindOf(inRepo)) return quant === inRepo.toLowerCase();
  if (quant === undefined) return entry.isDefault;
  if (isConverted(entry)) return entry.type === quant || entry.type === canonicalType(quant);
  const file = basename(pathOf(entry)).toLowerCase();
  return entry.type === quant || file === quant || file === `${quant}.gguf`;
}

/** The entry for a model that needs no more work. It never uses the network. */
export async function findReady(source: Fetchable): Promise<CatalogEntry | undefined> {
  const entries = await listModels();
  if (source.kind === "folder") {
    const commit = await folderFingerprint(source.path);
    return entries.find(
      (entry) => entry.source === source.path && entry.commit === commit && hasType(entry, source.quant),
    );
  }
  const { repo, revision, quant } = source.name;
  const matches = entries.filter((entry) => entry.source.toLowerCase() === repo.toLowerCase() && hasType(entry, quant));
  return matches.find((entry) => entry.revision === revision) ?? matches.find((entry) => entry.commit === revision);
}

/** Pulls and imports. For a name on the hub it looks for a newer commit, even if an older one is ready. */
export async function prepareModel(source: Fetchable, options: PullOptions): Promise<CatalogEntry> {
  if (source.kind === "hub") return pullModel(source.name, options);
  return (await findReady(source)) ?? adoptFolder(source.path, source.quant, options);
}

/** Any MODEL to the absolute path of a local GGUF, pulling and importing it the first time. */
export async function resolveModel(spec: string, options: ResolveOptions = {}): Promise<string> {
  const source = await locateWithType(spec, options.type);
  if (source.kind === "gguf") return source.path;
  return pathOf((await findReady(source)) ?? (await prepareModel(source, options)));
}
