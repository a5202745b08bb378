import { readdir, stat } from "node:fs/promises";
import { basename, dirname, join, relative } from "node:path";
import { DRAFT_HEADS } from "./gguf/describe-model.js";
import { stringAt } from "./gguf/metadata.js";
import type { GgufHeader } from "./gguf/reader.js";
import { partCount } from "./gguf/split.js";
import { draftHeadFor } from "./hub/gguf-variants.js";
import type { HubFile } from "./hub/listing.js";
import { DRAFT_KINDS } from "./hub/side-files.js";

/** Whether a header is a head's: one of a kind of its own, or an MTP layer without the model's blocks. */
export function isDraftHead({ metadata, tensors }: GgufHeader): boolean {
  const isApart = partCount(metadata) === 1 && !tensors.some(({ name }) => name.startsWith("blk.0."));
  return isApart || DRAFT_HEADS.includes(stringAt(metadata, "general.architecture") ?? "");
}

/** The GGUFs in a folder, and in those of its folders that are named for a kind of head. */
async function ggufsIn(top: string, folder: string): Promise<HubFile[]> {
  const names = await readdir(folder).catch(() => []);
  const found = names.map(async (name): Promise<HubFile[]> => {
    const path = join(folder, name);
    if (DRAFT_KINDS.some((kind) => kind === name.toLowerCase())) return ggufsIn(top, path);
    const file = /\.gguf$/i.test(name) && (await stat(path).catch(() => undefined));
    return file ? [{ path: relative(top, path), bytes: file.size }] : [];
  });
  return (await Promise.all(found)).flat();
}

/** The head that was published with a model. Repositories may keep each type in a folder, and the heads above those. */
export async function draftHeadBeside(model: string): Promise<string | undefined> {
  for (const folder of [dirname(model), dirname(dirname(model))]) {
    const head = draftHeadFor(basename(model), await ggufsIn(folder, folder));
    if (head) return join(folder, head.path);
  }
  return undefined;
}
