import { randomBytes } from "node:crypto";
import { type FileHandle, mkdir, open, rename, rm } from "node:fs/promises";
import { dirname } from "node:path";

/** Readers see the old file or the whole new one. If `write` throws, nothing is left behind. Makes the folder. */
export async function writeAtomically(
  path: string,
  write: (file: FileHandle) => Promise<void>,
  options: { mode?: number; sync?: boolean } = {},
): Promise<void> {
  await mkdir(dirname(path), { recursive: true });
  const temporary = `${path}.${process.pid}-${randomBytes(4).toString("hex")}.tmp`;
  const file = await open(temporary, "wx", options.mode);
  try {
    await write(file);
    if (options.sync !== false) await file.sync();
    await rename(temporary, path);
  } catch (error) {
    await rm(temporary, { force: true });
    throw error;
  } finally {
    await file.close();
  }
}

export function writeFileAtomic(
  path: string,
  data: string | Uint8Array,
  options: { mode?: number } = {},
): Promise<void> {
  return writeAtomically(path, (file) => file.writeFile(data), options);
}
