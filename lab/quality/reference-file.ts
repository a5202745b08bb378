import { type FileHandle, open, rm } from "node:fs/promises";
import { crc32 } from "node:zlib";
import { z } from "zod";
import { writeAtomically } from "../../core/atomic-file.js";
import { TitanError } from "../../core/errors.js";
import { readFully, writeFully } from "../../core/spans.js";
import { objectOn } from "../common/json-lines.js";
import type { Distribution } from "./distribution.js";
import { scoredPart } from "./windows.js";

/*
 * A reference's logits on one corpus. A header of JSON is followed by the windows: each is a record of its tokens,
 * then a record for each scored token. A record starts with the CRC-32 of its other bytes.
 */
const HEADER_BYTES = 256;
const [TOKENS_AT, TOP_AT, NLL_AT, CODES_AT] = [4, 4, 8, 16];

const count = z.int().positive();
const headerSchema = z.object({ version: z.literal(1), windows: count, windowTokens: count, vocabularySize: count });
export type ReferenceShape = Omit<z.infer<typeof headerSchema>, "version">;

/** Read all of `distributions` before taking the next window. */
export interface ScoredWindow {
  tokens: number[];
  distributions: AsyncGenerator<Distribution>;
}

function recordsOf({ windowTokens, vocabularySize }: ReferenceShape): {
  tokens: Buffer;
  row: Buffer;
  codes: Uint16Array;
} {
  const row = Buffer.alloc(CODES_AT + 2 * vocabularySize);
  return { tokens: Buffer.alloc(TOKENS_AT + 4 * windowTokens), row, codes: new Uint16Array(row.buffer, CODES_AT) };
}

export function referenceBytes({ windows, windowTokens, vocabularySize }: ReferenceShape): number {
  const rowBytes = CODES_AT + 2 * vocabularySize;
  return HEADER_BYTES + windows * (TOKENS_AT + 4 * windowTokens + scoredPart(windowTokens).count * rowBytes);
}

export function writeReference(
  path: string,
  shape: ReferenceShape,
  windows: AsyncIterable<ScoredWindow>,
): Promise<void> {
  return writeAtomically(path, async (file) => {
    const { tokens, row, codes } = recordsOf(shape);
    let offset = HEADER_BYTES;
    const append = async (record: Buffer): Promise<void> => {
      record.writeUInt32LE(crc32(record.subarray(4)));
      await writeFully(file, record, offset);
      offset += record.length;
    };
    await writeFully(file, Buffer.from(JSON.stringify({ version: 1, ...shape }).padEnd(HEADER_BYTES)), 0);
    for await (const window of windows) {
      new Int32Array(tokens.buffer, TOKENS_AT).set(window.tokens);
      await append(tokens);
      for await (const distribution of window.distributions) {
        row.writeInt32LE(distribution.top, TOP_AT);
        row.writeDoubleLE(distribution.nll, NLL_AT);
        codes.set(distribution.codes);
        await append(row);
      }
    }
    if (offset === referenceBytes(shape)) return;
    throw new TitanError("data_loss", "a corpus changed while it was being read", { hint: "Run the command again." });
  });
}

async function shapeIn(file: FileHandle): Promise<ReferenceShape | undefined> {
  const header = Buffer.alloc(HEADER_BYTES);
  await readFully(file, header, 0);
  const shape = headerSchema.safeParse(objectOn(header.toString())).data;
  return shape && referenceBytes(shape) === (await file.stat()).size ? shape : undefined;
}

/** Undefined if the file is absent, cut off or of another version. */
export async function storedShape(path: string): Promise<ReferenceShape | undefined> {
  const file = await open(path).catch(() => undefined);
  return file && shapeIn(file).finally(() => file.close());
}

/** A damaged file is removed, so that the next run computes it again. */
export async function* readReference(path: string, shape: ReferenceShape): AsyncGenerator<ScoredWindow> {
  const file = await open(path);
  const { tokens, row, codes } = recordsOf(shape);
  let offset = HEADER_BYTES;
  const take = async (record: Buffer): Promise<void> => {
    const whole = await readFully(file, record, offset);
    offset += record.length;
    if (whole && record.readUInt32LE() === crc32(record.subarray(4))) return;
    await rm(path, { force: true });
    throw new TitanError("data_loss", `the stored reference ${path} was damaged, and has been removed`, {
      hint: "Run the command again.",
    });
  };
  async function* distributions(): AsyncGenerator<Distribution> {
    for (let left = scoredPart(shape.windowTokens).count; left > 0; left--) {
      await take(row);
      yield { codes, top: row.readInt32LE(TOP_AT), nll: row.readDoubleLE(NLL_AT) };
    }
  }
  try {
    for (let left = shape.windows; left > 0; left--) {
      await take(tokens);
      yield { tokens: [...new Int32Array(tokens.buffer, TOKENS_AT)], distributions: distributions() };
    }
  } finally {
    await file.close();
  }
}
