import { createHash } from "node:crypto";
import { readdir, readFile } from "node:fs/promises";
import { z } from "zod";
import { writeFileAtomic } from "../../core/atomic-file.js";
import { messageOf } from "../../core/errors.js";
import { log } from "../../core/log.js";
import { titanHome } from "../../core/paths.js";

const entrySchema = z.object({
  version: z.literal(1),
  /** The address that the cluster file leads to. */
  configured: z.string(),
  node_id: z.string(),
  /** Where the node last listened, each `host:port`, the one in use first. */
  addresses: z.array(z.string()),
});

export type AddressEntry = z.infer<typeof entrySchema>;

/** A file for each worker, so that commands running at once never lose each other's entries. */
const fileOf = (configured: string): string =>
  `${createHash("sha256").update(configured.toLowerCase()).digest("hex").slice(0, 16)}.json`;

/** The book is only a memory: what cannot be read is learnt again. */
async function readEntry(file: string): Promise<AddressEntry | undefined> {
  try {
    return entrySchema.parse(JSON.parse(await readFile(titanHome("addresses", file), "utf8")));
  } catch {
    return undefined;
  }
}

export function recall(configured: string): Promise<AddressEntry | undefined> {
  return readEntry(fileOf(configured));
}

async function isInBook(nodeId: string): Promise<boolean> {
  const entries = await Promise.all((await readdir(titanHome("addresses"))).map(readEntry));
  return entries.some((entry) => entry?.node_id === nodeId);
}

export async function remember(configured: string, nodeId: string, addresses: string[]): Promise<void> {
  const entry: AddressEntry = { version: 1, configured, node_id: nodeId, addresses };
  try {
    const old = await recall(configured);
    if (JSON.stringify(old) === JSON.stringify(entry)) return;
    // Another known worker has taken the lease of one that is away, which must still be found when it returns.
    if (old && old.node_id !== nodeId && (await isInBook(nodeId))) return;
    await writeFileAtomic(titanHome("addresses", fileOf(configured)), `${JSON.stringify(entry, null, 2)}\n`);
  } catch (error) {
    log.debug(`cannot remember the addresses of ${configured}: ${messageOf(error)}`);
  }
}
