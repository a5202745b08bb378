import { constants, open } from "node:fs/promises";
import { readFully, writeFully } from "../../core/spans.js";
import { addon } from "../../native/addon.js";
import { partsOf, type RecordHeader, recordBytes } from "../../proto/record.js";

/** The modification time of every verified record. Any write moves it, so a `stat` tells which need hashing. */
export const VERIFIED_STAMP = new Date("2020-01-01T00:00:00Z");

export async function matchesHash({ hash, partBytes }: RecordHeader, record: Buffer): Promise<boolean> {
  return (await addon().hashParts(partsOf(record, partBytes))) === hash;
}

/** The record's padded bytes, or undefined if the file is absent, unreadable or not what its name says. */
export async function readRecordFile(path: string, header: RecordHeader): Promise<Buffer | undefined> {
  const file = await open(path).catch(() => undefined);
  if (!file) return undefined;
  try {
    if ((await file.stat()).size !== recordBytes(header.partBytes)) return undefined;
    addon().uncache(file.fd);
    const record = Buffer.allocUnsafe(recordBytes(header.partBytes));
    const read = await readFully(file, record, 0).catch(() => false);
    addon().uncache(file.fd);
    return read && (await matchesHash(header, record)) ? record : undefined;
  } finally {
    await file.close();
  }
}

/**
 * Writes a new file through to the disk and stamps it. The engine reads past the page cache, so none stays there.
 * O_DSYNC takes the place of a sync, which on macOS would also wait for the drive to empty its whole cache.
 */
export async function writeRecordFile(path: string, record: Buffer): Promise<void> {
  const file = await open(path, constants.O_WRONLY | constants.O_CREAT | constants.O_EXCL | constants.O_DSYNC);
  try {
    addon().uncache(file.fd);
    await writeFully(file, record, 0);
    addon().uncache(file.fd);
    await file.utimes(VERIFIED_STAMP, VERIFIED_STAMP);
  } finally {
    await file.close();
  }
}
