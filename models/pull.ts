import { TitanError } from "../core/errors.js";
import { log } from "../core/log.js";
import { formatBytes } from "../core/units.js";
import { type CatalogEntry, recordModel } from "./catalog.js";
import { conversionNeed, convertedFile, convertOnce } from "./converted.js";
import { checkDiskSpace } from "./disk-space.js";
import { isDraftHead } from "./draft-heads.js";
import { readHeader } from "./gguf/reader.js";
import { saveRef, snapshotPath } from "./hub/cache.js";
import { downloadFile, missingBytes } from "./hub/download.js";
import { draftHeadFor } from "./hub/gguf-variants.js";
import type { HubFile } from "./hub/listing.js";
import { formatHubName, type HubName } from "./hub/name.js";
import { findRemoteModel, type RemoteModel, remoteSource } from "./hub/remote-model.js";
import { hubCacheDir } from "./hub/settings.js";
import type { ConvertOptions } from "./import/convert.js";
import { warnOfGrowth } from "./import/growth.js";
import { layoutFromParts } from "./read-layout.js";

const ASK_ABOVE_BYTES = 20e9;

export interface PullOptions extends ConvertOptions {
  /** Asked before more than 20 GB is written. Without it, that much is refused. */
  confirm?: ((question: string) => Promise<boolean> | boolean) | undefined;
}

async function approve(
  name: string,
  downloadBytes: number,
  convertedBytes: number,
  { confirm }: PullOptions,
): Promise<void> {
  const steps = [
    ...(downloadBytes > 0 ? [`${formatBytes(downloadBytes)} to download`] : []),
    ...(convertedBytes > 0 ? [`${formatBytes(convertedBytes)} once converted`] : []),
  ];
  if (steps.length > 0) log.info(`${name}: ${steps.join(", and ")}`);
  const bytes = downloadBytes + convertedBytes;
  if (downloadBytes === 0 || bytes <= ASK_ABOVE_BYTES) return;
  if (await confirm?.(`This takes ${formatBytes(bytes)} of disk. Continue?`)) return;
  throw new TitanError("invalid_input", `${name} takes ${formatBytes(bytes)} of disk, so Titan asks before it pulls`, {
    hint: "Add --yes to go ahead.",
  });
}

async function downloadWeights({ listing, weights }: RemoteModel, { onProgress, signal }: PullOptions): Promise<void> {
  const totalBytes = weights.reduce((sum, { bytes }) => sum + bytes, 0);
  const report = (doneBytes: number): void => onProgress?.({ label: `pull ${listing.repo}`, doneBytes, totalBytes });
  let before = 0;
  for (const file of weights) {
    await downloadFile(listing, file, { signal, onBytes: (done) => report(before + done) });
    before += file.bytes;
  }
  report(totalBytes);
}

/** The head that is published with a GGUF, if its header shows it to be one. The model runs without it too. */
async function draftHeadOf({ listing, weights }: RemoteModel, { signal }: PullOptions): Promise<HubFile[]> {
  const head = draftHeadFor(weights[0]?.path ?? "", listing.files);
  const header = head && (await readHeader(remoteSource(listing, head, signal)).catch(() => undefined));
  return head && header && isDraftHead(header) ? [head] : [];
}

/** Brings the newest commit of a revision to this machine, and converts it if it is not a GGUF. */
export async function pullModel(name: HubName, options: PullOptions = {}): Promise<CatalogEntry> {
  const model = await findRemoteModel(name, options.signal);
  const { listing, origin, weights, plan, type, isDefault } = model;
  // Refuses a damaged GGUF from its header.
  const layout = plan
    ? undefined
    : await layoutFromParts(weights.map((file) => remoteSource(listing, file, options.signal)));
  const wanted = layout && !layout.draftBytes ? [...weights, ...(await draftHeadOf(model, options))] : weights;
  const converted = plan && convertedFile(plan, origin, listing.commit);
  const needs = converted ? [await conversionNeed(converted)] : [];

  if (needs[0]?.bytes !== 0) {
    let bytes = 0;
    for (const file of wanted) bytes += await missingBytes(listing, file);
    if (plan) warnOfGrowth(plan);
    await checkDiskSpace([{ folder: hubCacheDir(), bytes, remedy: "set HF_HOME" }, ...needs]);
    await approve(formatHubName(name), bytes, needs[0]?.bytes ?? 0, options);
    await downloadWeights({ ...model, weights: wanted }, bytes > 0 ? options : { signal: options.signal });
    await saveRef(name, listing.commit);
    if (converted) await convertOnce(plan, converted, options);
  }
  const files = converted
    ? [converted]
    : weights.map(({ path, bytes }) => ({ path: snapshotPath(listing, path), bytes }));
  const { repo: source, commit } = listing;
  const entry: CatalogEntry = { version: 1, source, revision: name.revision, commit, type, isDefault, files };
  await recordModel(entry);
  return entry;
}
