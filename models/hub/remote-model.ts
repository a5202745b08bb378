import { readFile } from "node:fs/promises";
import { basename, dirname, join } from "node:path/posix";
import { messageOf, TitanError } from "../../core/errors.js";
import { log } from "../../core/log.js";
import { type ByteSource, fileSource } from "../gguf/source.js";
import { type Checkpoint, GGUF_ADVICE } from "../import/checkpoint.js";
import { type ImportPlan, planImport } from "../import/plan.js";
import { weightFileNames } from "../import/safetensors.js";
import { parseConversion } from "../import/weight-types.js";
import { cachedListing, findCached } from "./cache.js";
import { downloadFile, fetchRange } from "./download.js";
import {
  chooseVariant,
  defaultVariant,
  ggufVariants,
  refuseSideFiles,
  selectorOf,
  variantAt,
} from "./gguf-variants.js";
import { fetchListing, type HubFile, type Listing } from "./listing.js";
import type { HubName } from "./name.js";
import { LOCAL_MODEL_HINT } from "./request.js";
import { hubIsOffline } from "./settings.js";
import { checkpointFolders, isCheckpointWeights } from "./side-files.js";

/** What a name on the hub comes to. No weights have been downloaded to learn it. */
export interface RemoteModel {
  listing: Listing;
  /** The repository, and after it the subfolder if the safetensors lie in one. */
  origin: string;
  /** The files to download. */
  weights: HubFile[];
  type: string;
  isDefault: boolean;
  /** Absent for a GGUF. It reads the weights from the cache once they are there. */
  plan?: ImportPlan;
}

/** Reads from the cache if it can. Weights are otherwise read by range, and any other file is downloaded whole. */
export function remoteSource(listing: Listing, file: HubFile, signal?: AbortSignal): ByteSource {
  let local: ByteSource | undefined;
  const read = async (offset: number, length: number): Promise<Uint8Array> => {
    if (!/\.(gguf|safetensors)$/i.test(file.path)) {
      return (await readFile(await downloadFile(listing, file, { signal }))).subarray(offset, offset + length);
    }
    const cached = !local && (await findCached(listing, file));
    if (cached) local = await fileSource(cached);
    return local ? local.read(offset, length) : fetchRange(listing, file, offset, length, signal);
  };
  return { path: `${listing.repo}/${file.path}`, bytes: file.bytes, read };
}

/** `folder` is `.` for the top of the repository. */
async function describeCheckpoint(
  listing: Listing,
  folder: string,
  type: string | undefined,
  signal?: AbortSignal,
): Promise<RemoteModel> {
  const origin = join(listing.repo, folder);
  const files = listing.files.filter(({ path }) => dirname(path) === folder);
  const checkpoint: Checkpoint = {
    label: origin,
    name: origin.split("/").slice(1).join("-"),
    files: new Map(files.map((file) => [basename(file.path), remoteSource(listing, file, signal)])),
  };
  const plan = await planImport(checkpoint, type === undefined ? undefined : parseConversion(type));
  const names = await weightFileNames(checkpoint);
  const weights = files.filter(({ path }) => names.includes(basename(path)));
  const isDefault = plan.isDefault && !defaultVariant(ggufVariants(listing.files));
  return { listing, origin, weights, plan, type: plan.conversion, isDefault };
}

/** For a repository without safetensors at its top. `quant` may name a subfolder, as `4bit` or `4bit/q4_0` do. */
async function describeNamedSubfolder(
  listing: Listing,
  quant: string,
  signal?: AbortSignal,
): Promise<RemoteModel | undefined> {
  const folders = checkpointFolders(listing.files);
  const folderAt = (path: string): string | undefined => folders.find((folder) => folder.toLowerCase() === path);
  const [folder, type] = folderAt(quant) ? [folderAt(quant)] : [folderAt(dirname(quant)), basename(quant)];
  if (folder === undefined) return undefined;
  return { ...(await describeCheckpoint(listing, folder, type, signal)), type: quant, isDefault: false };
}

function onlySubfolder({ repo, files }: Listing): string {
  const [folder, ...others] = checkpointFolders(files);
  if (folder === undefined) {
    refuseSideFiles(repo, files);
    throw new TitanError("unsupported", `${repo} holds neither GGUF nor safetensors weights`, { hint: GGUF_ADVICE });
  }
  if (others.length === 0) return folder;
  throw new TitanError("not_found", `${repo} holds several models`, {
    hint: `Name one as in ${repo}:${folder}, or with a type as in ${repo}:${folder}/q4_0. It has ${[folder, ...others].join(", ")}.`,
  });
}

async function describe(listing: Listing, quant: string | undefined, signal?: AbortSignal): Promise<RemoteModel> {
  const { repo, files } = listing;
  const variants = ggufVariants(files);
  const hasCheckpoint = files.some(({ path }) => !path.includes("/") && isCheckpointWeights(path));
  const named = variantAt(files, quant);
  const asGguf = (): RemoteModel => {
    const variant = chooseVariant(repo, named ? [named] : variants, quant);
    // The cache may hold only some of the variants, so its default says nothing about the repository's.
    const isDefault = variant.stem === defaultVariant(variants)?.stem && (!quant || files.every(({ hash }) => hash));
    return { listing, origin: repo, weights: variant.files, type: selectorOf(variant, variants), isDefault };
  };
  // In a repository with both, a ready GGUF spares the larger download and the conversion.
  const ready = quant
    ? variants.some((variant) => variant.quant === quant || quant.endsWith(".gguf"))
    : defaultVariant(variants);
  if (named || ready) return asGguf();
  if (hasCheckpoint) return describeCheckpoint(listing, ".", quant, signal);
  const inSubfolder = quant && (await describeNamedSubfolder(listing, quant, signal));
  if (inSubfolder) return inSubfolder;
  return variants.length > 0 ? asGguf() : describeCheckpoint(listing, onlySubfolder(listing), quant, signal);
}

function offlineError(repo: string): TitanError {
  return new TitanError("unavailable", `${repo} is not in the cache, and HF_HUB_OFFLINE forbids a download`, {
    hint: `Unset HF_HUB_OFFLINE. ${LOCAL_MODEL_HINT}`,
  });
}

async function findInCache(name: HubName, signal?: AbortSignal): Promise<RemoteModel | undefined> {
  const cached = await cachedListing(name);
  if (!cached?.files.some(({ path }) => /\.gguf$/i.test(path) || isCheckpointWeights(path))) return undefined;
  return describe(cached, name.quant, signal).catch((error: unknown) => {
    if (error instanceof TitanError && error.code === "not_found") return undefined;
    throw error;
  });
}

/** Asks the hub, or failing that its cache, where the model may be whole already. */
export async function findRemoteModel(name: HubName, signal?: AbortSignal): Promise<RemoteModel> {
  const isWorthWaiting = async (): Promise<boolean> => !(await findInCache(name, signal).catch(() => undefined));
  let listing: Listing;
  try {
    if (hubIsOffline()) throw offlineError(name.repo);
    listing = await fetchListing(name, { signal, isWorthWaiting });
  } catch (outage) {
    const model = outage instanceof TitanError && outage.code !== "cancelled" && (await findInCache(name, signal));
    if (!model) throw outage;
    if (!hubIsOffline()) log.warn(`${messageOf(outage)}; using the copy in the cache`);
    return model;
  }
  return describe(listing, name.quant, signal);
}
