import { cpSync, readdirSync, readFileSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { packageRoot } from "../../core/paths.js";
import { readHeader } from "../../models/gguf/reader.js";
import { fileSource } from "../../models/gguf/source.js";
import { importFolder } from "../../models/import-folder.js";
import { scratchDir } from "../support/scratch.js";

/** A path among the checkpoints that test/fixtures/import/make.py saved. */
export const fixture = (...segments) => join(packageRoot, "test/fixtures/import", ...segments);

export const FIXTURES = readdirSync(fixture()).filter((name) => !name.includes(".") && !name.startsWith("_"));

export const readJson = (path) => JSON.parse(readFileSync(path, "utf8"));

/** A copy to change. */
export function copyOf(name) {
  const folder = join(scratchDir(), name);
  cpSync(fixture(name), folder, { recursive: true });
  return folder;
}

/** `change` is either keys to set or a function that edits in place. */
export function editJson(path, change) {
  const value = readJson(path);
  if (typeof change === "function") change(value);
  else Object.assign(value, change);
  writeFileSync(path, JSON.stringify(value));
}

export function readSafetensors(path) {
  const bytes = readFileSync(path);
  const start = 8 + Number(bytes.readBigUInt64LE());
  return { header: JSON.parse(bytes.toString("utf8", 8, start)), data: bytes.subarray(start) };
}

/** `data` may be a count of zeros, which take no disk. */
export function writeSafetensors(path, header, data) {
  const text = Buffer.from(JSON.stringify(header));
  const length = Buffer.alloc(8);
  length.writeBigUInt64LE(BigInt(text.length));
  writeFileSync(path, Buffer.concat([length, text, ...(typeof data === "number" ? [] : [data])]));
  if (typeof data === "number") truncateSync(path, 8 + text.length + data);
}

/** `change` gets the header, and a function that gives a tensor's bytes. It edits them in place. */
export function editWeights(folder, change) {
  const path = join(folder, "model.safetensors");
  const { header, data } = readSafetensors(path);
  change(header, (name) => data.subarray(...header[name].data_offsets));
  writeSafetensors(path, header, data);
}

export async function openGguf(path) {
  const { metadata, tensors } = await readHeader(await fileSource(path));
  const file = readFileSync(path);
  const withData = tensors.map((one) => [
    one.name,
    { ...one, data: file.subarray(one.offset, one.offset + one.bytes) },
  ]);
  const keys = Object.entries(metadata).map(([key, { value }]) => [key, value]);
  return { path, file, keys: Object.fromEntries(keys), tensors: Object.fromEntries(withData) };
}

/** Imports a folder, and opens the result. */
export async function imported(folder, type?) {
  const path = join(scratchDir(), "model.gguf");
  const plan = await importFolder(folder, path, { type });
  return { plan, ...(await openGguf(path)) };
}

/** The values of an f32 tensor. */
export const floats = ({ data }) => Array.from({ length: data.length / 4 }, (_, i) => data.readFloatLE(4 * i));

export const largestGap = (a, b) => a.reduce((most, value, i) => Math.max(most, Math.abs(value - b[i])), 0);
