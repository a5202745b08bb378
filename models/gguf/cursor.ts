import { MiB } from "../../core/units.js";
import { damaged, truncated } from "./faults.js";
import { FIXED_CODECS, type Scalar, type ValueType } from "./format.js";
import type { ByteSource } from "./source.js";

/** The largest vocabularies make headers of about 16 MB. */
const MAX_HEADER_BYTES = 256 * MiB;
const FIRST_READ_BYTES = MiB;

class Starved {
  constructor(readonly neededBytes: number) {}
}

/** Decodes a header synchronously from the bytes fetched so far, and fetches more only when they run out. */
export class Cursor {
  position = 0;
  private fetched: Buffer = Buffer.alloc(0);

  constructor(readonly source: ByteSource) {}

  /** Runs `decode`, again from the same position after each fetch, so it must have no other effect. */
  async take<T>(decode: () => T): Promise<T> {
    const start = this.position;
    for (;;) {
      try {
        return decode();
      } catch (error) {
        if (!(error instanceof Starved)) throw error;
        await this.fetchUpTo(error.neededBytes);
        this.position = start;
      }
    }
  }

  bytes(length: number): Buffer {
    const start = this.advance(length);
    return this.fetched.subarray(start, this.position);
  }

  scalar(type: ValueType): Scalar {
    if (type === "string") return this.string();
    const codec = FIXED_CODECS[type];
    return codec.read(this.fetched, this.advance(codec.bytes));
  }

  u32(): number {
    return this.fetched.readUInt32LE(this.advance(4));
  }

  /** Inexact above 2^53, which is past every limit. */
  u64(): number {
    return this.u32() + this.u32() * 2 ** 32;
  }

  string(): string {
    const start = this.advance(this.u64());
    return this.fetched.toString("utf8", start, this.position);
  }

  private advance(length: number): number {
    const start = this.position;
    if (start + length > this.fetched.length) throw new Starved(start + length);
    this.position += length;
    return start;
  }

  private async fetchUpTo(neededBytes: number): Promise<void> {
    const { path, bytes } = this.source;
    if (neededBytes > MAX_HEADER_BYTES) {
      throw damaged(path, `its header claims ${neededBytes} bytes, over the limit of ${MAX_HEADER_BYTES}`);
    }
    if (neededBytes > bytes) throw truncated(path, "header", bytes, neededBytes);
    const have = this.fetched.length;
    const end = Math.min(bytes, MAX_HEADER_BYTES, Math.max(neededBytes, FIRST_READ_BYTES, 3 * have));
    this.fetched = Buffer.concat([this.fetched, await this.source.read(have, end - have)]);
    if (this.fetched.length < end) throw truncated(path, "header", this.fetched.length, end);
  }
}
