import { randomBytes } from "node:crypto";
import { open, rm, statfs } from "node:fs/promises";
import { dirname } from "node:path";
import { MiB } from "../core/units.js";
import { addon } from "./addon.js";

const READ_MS = 300;
const PROBE_BYTES = 64 * MiB;

/** Bytes a second, for reads of an existing file that pass the page cache by. */
export function readRateOfFile(path: string): Promise<number> {
  return addon().measureDiskRead(path, READ_MS);
}

/** The same for a disk with no suitable file: writes one at `scratchPath`, reads it and removes it. */
export async function readRateOfDisk(scratchPath: string): Promise<number> {
  const { bavail, bsize } = await statfs(dirname(scratchPath));
  const block = randomBytes(MiB);
  const file = await open(scratchPath, "wx");
  try {
    addon().uncache(file.fd);
    for (let done = 0; done < Math.min(PROBE_BYTES, (bavail * bsize) / 4); done += MiB) await file.writeFile(block);
    await file.datasync();
    return await readRateOfFile(scratchPath);
  } finally {
    await file.close();
    await rm(scratchPath, { force: true });
  }
}
