import { TitanError } from "../core/errors.js";
import { asExpertHash, type ExpertHash } from "../core/ids.js";
import { sum } from "../core/statistics.js";
import { formatBytes, GiB, KiB, MiB } from "../core/units.js";

/** A page of Apple silicon, and a multiple of every disk's block: a part can be read straight into GPU memory. */
export const PART_ALIGNMENT = 16 * KiB;

/** A record is checked in memory. The largest known experts take 0.6 GB at 16 bits. */
const MAX_RECORD_BYTES = 2 * GiB;
const MAX_PARTS = 64;

/** The most of a record's bytes in one message. */
export const CHUNK_BYTES = 512 * KiB;

/** For one record from worker to worker. After that the coordinator sends it. */
export const PASS_ON_TIMEOUT_MS = 60_000;

/** Names one expert's record, and gives the sizes of its parts without padding. */
export interface RecordHeader {
  hash: ExpertHash;
  partBytes: number[];
}

export const padded = (bytes: number): number => Math.ceil(bytes / PART_ALIGNMENT) * PART_ALIGNMENT;

/** What a record takes on disk. */
export const recordBytes = (partBytes: readonly number[]): number => sum(partBytes.map(padded));

/** For a header that came over the wire. */
export function checkHeader({ hash, partBytes }: { hash: string; partBytes: number[] }): RecordHeader {
  if (partBytes.length < 1 || partBytes.length > MAX_PARTS || partBytes.includes(0)) {
    throw new TitanError("invalid_input", `a record has 1 to ${MAX_PARTS} parts, none of them empty`);
  }
  if (recordBytes(partBytes) >= MAX_RECORD_BYTES) {
    const sizes = `${formatBytes(recordBytes(partBytes))} is over the limit of ${formatBytes(MAX_RECORD_BYTES)}`;
    throw new TitanError("unsupported", `an expert of ${sizes}`, { hint: "Use a smaller quantisation of the model." });
  }
  return { hash: asExpertHash(hash), partBytes };
}

/** Views of the parts within a record's padded bytes. */
export function partsOf(record: Buffer, partBytes: readonly number[]): Buffer[] {
  let end = 0;
  return partBytes.map((bytes) => {
    const start = end;
    end += padded(bytes);
    return record.subarray(start, start + bytes);
  });
}

/** How many records to hold in memory at once: up to `most`, as long as they take under 64 MiB together. */
export function recordsAtOnce(records: readonly { partBytes: readonly number[] }[], most: number): number {
  const largest = records.reduce((bytes, { partBytes }) => Math.max(bytes, recordBytes(partBytes)), 1);
  return Math.max(1, Math.min(most, Math.floor((64 * MiB) / largest)));
}
