import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { TitanError } from "../../core/errors.js";
import { encodeHeader } from "../../models/gguf/encode-header.js";
import { GGML_TYPES, ggmlType, tensorBytes } from "../../models/gguf/ggml-types.js";
import { meta } from "../../models/gguf/metadata.js";
import { readHeader } from "../../models/gguf/reader.js";
import { fileSource } from "../../models/gguf/source.js";
import { ggufBytes, writeGguf } from "../../models/gguf/writer.js";
import { llamaSource } from "../../native/build-tools/llama.js";
import { scratchDir } from "../support/scratch.js";

const inMemory = (data, bytes = data.length) => ({
  path: "m.gguf",
  bytes,
  read: async (offset, length) => data.subarray(offset, offset + length),
});

const TENSORS = [
  { name: "a", type: ggmlType("Q8_0").id, shape: [32, 3] },
  { name: "b", type: ggmlType("f32").id, shape: [8] },
];

function smallFile() {
  const metadata = { "general.alignment": meta.u32(32), words: meta.string(["one", "two"]) };
  const { header, fileBytes } = encodeHeader(metadata, TENSORS);
  return Buffer.concat([header], fileBytes);
}

test("the type table has exactly ggml's types", () => {
  const text = readFileSync(join(llamaSource(), "ggml/include/ggml.h"), "utf8");
  const declared = [...text.matchAll(/^\s+GGML_TYPE_(?!COUNT)(\w+)\s*= (\d+)/gm)];
  expect(GGML_TYPES.map(({ name, id }) => [name, id])).toEqual(declared.map(([, n, id]) => [n.toLowerCase(), +id]));
  expect(tensorBytes("q4_k", [2048, 768])).toBe(884_736);
  expect(() => tensorBytes("q4_k", [96, 2])).toThrow("not whole q4_k blocks");
});

describe("the writer", () => {
  test("any metadata reads back with its type", async () => {
    const values = {
      u8: fc.nat(255),
      i8: fc.integer({ min: -128, max: 127 }),
      u16: fc.nat(65_535),
      i16: fc.integer({ min: -32_768, max: 32_767 }),
      u32: fc.nat(2 ** 32 - 1),
      i32: fc.integer(),
      u64: fc.bigInt(0n, 2n ** 64n - 1n),
      i64: fc.bigInt(-(2n ** 63n), 2n ** 63n - 1n),
      f32: fc.float(),
      f64: fc.double(),
      bool: fc.boolean(),
      string: fc.string({ unit: "grapheme" }),
    };
    const entries = Object.entries(values).map(([type, one]) =>
      fc.record({ type: fc.constant(type), value: fc.oneof(one, fc.array(one)) }),
    );
    const roundTrip = fc.asyncProperty(fc.dictionary(fc.string(), fc.oneof(...entries)), async (metadata) => {
      const read = await readHeader(inMemory(encodeHeader(metadata, []).header));
      expect(read.metadata).toEqual({ ...metadata, "general.alignment": meta.u32(16_384) });
    });
    await fc.assert(roundTrip, { seed: 1, numRuns: 60 });
  });

  test("chunks land at aligned offsets", async () => {
    const path = join(scratchDir(), "m.gguf");
    await writeGguf(path, {}, TENSORS, async ({ name, type, shape }, push) => {
      await push(Buffer.from("<"));
      await push(Buffer.alloc(tensorBytes(type, shape) - 1, name));
    });
    const { tensors } = await readHeader(await fileSource(path));
    const data = readFileSync(path);
    expect(tensors.map(({ offset }) => offset)).toEqual([16_384, 32_768]);
    expect(tensors.map(({ offset, bytes }) => data.toString("latin1", offset, offset + bytes))).toEqual([
      `<${"a".repeat(101)}`,
      `<${"b".repeat(31)}`,
    ]);
    expect(data.length).toBe(ggufBytes({}, TENSORS));
  });

  test("a tensor of the wrong size leaves no file", async () => {
    const folder = scratchDir();
    const writing = writeGguf(join(folder, "m.gguf"), {}, TENSORS, (_, push) => push(Buffer.alloc(5)));
    await expect(writing).rejects.toThrow("given 5 bytes instead of 102");
    expect(readdirSync(folder)).toEqual([]);
  });
});

describe("the reader", () => {
  test("fetches a large vocabulary in a few ranges, and not the weights", async () => {
    const tokens = Array.from({ length: 150_000 }, (_, id) => `token ${id}`);
    const { header, fileBytes } = encodeHeader({ tokens: meta.string(tokens) }, [{ name: "w", type: 0, shape: [1e9] }]);
    const lengths = [];
    const read = async (offset, length) => {
      lengths.push(length);
      return Buffer.concat([header.subarray(offset)], length);
    };
    const { metadata } = await readHeader({ path: "m.gguf", bytes: fileBytes, read });
    expect(metadata.tokens.value.join()).toBe(tokens.join());
    expect(lengths.length).toBeLessThanOrEqual(3);
    expect(lengths.reduce((a, b) => a + b)).toBeLessThan(3 * header.length);
  });

  test("calls a file cut anywhere truncated, with both sizes", async () => {
    const data = smallFile();
    for (let bytes = 4; bytes < data.length; bytes++) {
      const message = new RegExp(`truncated: it has ${bytes} bytes, but its .* needs (at least \\d+|${data.length})$`);
      await expect(readHeader(inMemory(data.subarray(0, bytes)))).rejects.toThrow(message);
    }
    await expect(readHeader(inMemory(data.subarray(0, 50), data.length))).rejects.toThrow("it has 50 bytes");
  });

  test("reads or cleanly refuses a file with any one byte changed", async () => {
    for (let at = 0; at < smallFile().length; at++) {
      for (const byte of [0, 9, 0xff]) {
        const outcome = await readHeader(inMemory(smallFile().fill(byte, at, at + 1))).catch((error) => error);
        expect(outcome instanceof TitanError ? outcome.exitCode : outcome.tensors && 2, `byte ${at}`).toBe(2);
      }
    }
  });

  test.each([
    ["GGUF version 7", (data) => data.writeUInt32LE(7, 4)],
    ["big-endian", (data) => data.writeUInt32BE(3, 4)],
    ["4000000000 tensors, over the limit", (data) => data.writeUInt32LE(4e9, 8)],
    ["4000000000 metadata keys, over the limit", (data) => data.writeUInt32LE(4e9, 16)],
    ["bytes, over the limit", (data) => data.writeUInt32LE(4e9, 24)],
    ["array values, over the limit", (data) => data.writeUInt32LE(4e9, data.indexOf("words") + 13)],
    ['"a" as tensor type 99', (data) => data.writeUInt32LE(99, data.indexOf("a\x02") + 21)],
    ["offset 64 instead of 0", (data) => data.writeUInt32LE(64, data.indexOf("a\x02") + 25)],
    ['"a" appears twice', (data) => data.write("a", data.indexOf("b\x01"))],
    ["Git LFS pointer", (data) => data.write("version https://git-lfs")],
    ["web page", (data) => data.write("<!DOCTYPE html>")],
    ["safetensors", (data) => data.write('12345678{"a"')],
  ])("says: %s", async (message, damage) => {
    const data = smallFile();
    damage(data);
    await expect(readHeader(inMemory(data))).rejects.toThrow(message);
  });
});
