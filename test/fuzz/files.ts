import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { scratchDir } from "../support/scratch.js";
import { fuzz } from "./fuzz.js";
import { mutateBytes } from "./mutate.js";

export function newFile(name, content) {
  const path = join(scratchDir(), name);
  writeFileSync(path, content);
  return path;
}

/** Fuzzes a reader by rewriting its file in place. One change in ten is to the bare bytes. */
export async function fuzzFile(count, path, mutate, read, encoding: BufferEncoding | null = "utf8") {
  const change = (random, bytes) =>
    random.below(10) ? mutate(random, encoding ? bytes.toString(encoding) : bytes) : mutateBytes(random, bytes);
  const refused = await fuzz(count, readFileSync(path), change, (content) => {
    writeFileSync(path, content);
    return read(path);
  });
  expect(refused, "no change reached the reader").toBeGreaterThan(0);
}
