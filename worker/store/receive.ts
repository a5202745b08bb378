import { TitanError } from "../../core/errors.js";
import { sum } from "../../core/statistics.js";
import { checkHeader, partsOf, type RecordHeader, recordBytes, recordsAtOnce } from "../../proto/record.js";

/** Enough to hide the wait for each sync behind the next records' arrival. */
const WRITES_AT_ONCE = 8;

export interface RecordMessage {
  header?: { hash: string; partBytes: number[] } | null;
  data?: Buffer;
}

const malformed = (what: string): TitanError => new TitanError("invalid_input", `the transfer ${what}`);

/** Joins a stream of headers and data into padded records. `admit` may refuse one before it takes any memory. */
async function* assemble(
  messages: AsyncIterable<RecordMessage>,
  admit: (header: RecordHeader) => void,
): AsyncGenerator<[RecordHeader, Buffer]> {
  let current: [RecordHeader, Buffer] | undefined;
  let gaps: Buffer[] = [];
  for await (const message of messages) {
    if (message.header) {
      if (current) throw malformed("began a record in the middle of another");
      const header = checkHeader(message.header);
      admit(header);
      current = [header, Buffer.alloc(recordBytes(header.partBytes))];
      gaps = partsOf(current[1], header.partBytes);
      continue;
    }
    if (!current || !message.data) throw malformed("has data with no header");
    for (let data = message.data; data.length > 0; ) {
      const gap = gaps.shift();
      if (!gap) throw malformed("has more data than its header announced");
      const copied = data.copy(gap);
      if (copied < gap.length) gaps.unshift(gap.subarray(copied));
      data = data.subarray(copied);
    }
    if (gaps.length > 0) continue;
    yield current;
    current = undefined;
  }
  if (current) throw malformed("ended in the middle of a record");
}

export interface Receiver {
  admit(header: RecordHeader): void;
  write(header: RecordHeader, record: Buffer): Promise<void>;
  /** The bytes written so far, without padding. */
  onStored(bytes: number): void;
}

/** Writes records as they arrive, a few at once. A slow disk slows the sender. No write outlasts the call. */
export async function receiveRecords(messages: AsyncIterable<RecordMessage>, receiver: Receiver): Promise<void> {
  const writes = new Set<Promise<void>>();
  const failures: unknown[] = [];
  let storedBytes = 0;
  try {
    for await (const [header, record] of assemble(messages, receiver.admit)) {
      const write: Promise<void> = receiver
        .write(header, record)
        .then(() => {
          storedBytes += sum(header.partBytes);
          receiver.onStored(storedBytes);
        })
        .catch((error: unknown) => void failures.push(error))
        .finally(() => writes.delete(write));
      writes.add(write);
      while (writes.size >= recordsAtOnce([header], WRITES_AT_ONCE)) await Promise.race(writes);
      if (failures.length > 0) break;
    }
  } finally {
    await Promise.all(writes);
  }
  if (failures.length > 0) throw failures[0];
}
