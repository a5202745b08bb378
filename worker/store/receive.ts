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
  /** Once for each record, with the bytes written so far, without padding. */
  onStored(stored: { storedBytes: number; storedHash: string }): void;
}

/** Takes a transfer's records, from the coordinator and from peers. One that comes twice is written once. */
export class Intake {
  readonly #receiver: Receiver;
  readonly #expected: Map<string, string>;
  readonly #writes = new Map<string, Promise<void>>();
  #storedBytes = 0;
  #closed = false;

  /** Peers may give only what is `expected`. */
  constructor(receiver: Receiver, expected: readonly { hash: string; partBytes: number[] }[]) {
    this.#receiver = receiver;
    this.#expected = new Map(expected.map(({ hash, partBytes }) => [hash, `${partBytes}`]));
  }

  /** Writes the coordinator's records as they arrive, a few at once. A slow disk slows the sender. No write outlasts it. */
  async receive(messages: AsyncIterable<RecordMessage>): Promise<void> {
    const writes = new Set<Promise<void>>();
    const failures: unknown[] = [];
    try {
      for await (const [header, record] of assemble(messages, this.#receiver.admit)) {
        const write: Promise<void> = this.#store(header, record)
          .catch((error: unknown) => void failures.push(error))
          .finally(() => writes.delete(write));
        writes.add(write);
        while (writes.size >= recordsAtOnce([header], WRITES_AT_ONCE)) await Promise.race(writes);
        if (failures.length > 0) break;
      }
    } finally {
      await Promise.all(writes);
      this.#closed = true;
      await Promise.allSettled(this.#writes.values());
    }
    if (failures.length > 0) throw failures[0];
  }

  /** A peer's failure is its own, and does not end the transfer. */
  async receiveFromPeer(messages: AsyncIterable<RecordMessage>): Promise<void> {
    const admit = ({ hash, partBytes }: RecordHeader): void => {
      if (this.#expected.get(hash) !== `${partBytes}`) throw malformed(`has a record that was not asked for: ${hash}`);
    };
    for await (const [header, record] of assemble(messages, admit)) await this.#store(header, record);
  }

  /** A second copy waits for the first, and is written only if that one fails. */
  #store(header: RecordHeader, record: Buffer): Promise<void> {
    const write = async (): Promise<void> => {
      if (this.#closed) throw new TitanError("cancelled", "the transfer has ended");
      await this.#receiver.write(header, record);
      this.#storedBytes += sum(header.partBytes);
      this.#receiver.onStored({ storedBytes: this.#storedBytes, storedHash: header.hash });
    };
    const written = this.#writes.get(header.hash)?.catch(write) ?? write();
    this.#writes.set(header.hash, written);
    return written;
  }
}
