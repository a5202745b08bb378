import { readdir, stat } from "node:fs/promises";
import { basename, join, resolve } from "node:path";
import type { z } from "zod";
import { errnoOf, messageOf, TitanError } from "../../core/errors.js";
import { decodeText } from "../../core/text-file.js";
import { formatBytes, MiB } from "../../core/units.js";
import { damaged } from "../gguf/faults.js";
import { type ByteSource, fileSource } from "../gguf/source.js";

/** The largest tokenizers of the families that Titan imports take about 30 MB. */
const MAX_SMALL_FILE_BYTES = 64 * MiB;

export const GGUF_ADVICE = "Use a GGUF of this model, which needs no import.";

/** A model as transformers or mlx-lm saves it, in a folder or on the hub. */
export interface Checkpoint {
  /** Names it in errors. */
  label: string;
  /** Becomes the GGUF's name. */
  name: string;
  /** The files at its top level. */
  files: ReadonlyMap<string, ByteSource>;
}

export async function folderCheckpoint(folder: string): Promise<Checkpoint> {
  const names = await readdir(folder).catch((error: unknown) => {
    if (errnoOf(error) !== "ENOENT" && errnoOf(error) !== "ENOTDIR") throw error;
    throw new TitanError("not_found", `there is no folder ${folder}`, {
      hint: "Name the folder that holds config.json and the .safetensors files.",
    });
  });
  const files = new Map<string, ByteSource>();
  for (const name of names.filter((entry) => !entry.startsWith(".")).sort()) {
    const path = join(folder, name);
    if ((await stat(path).catch(() => undefined))?.isFile()) files.set(name, await fileSource(path));
  }
  return { label: folder, name: basename(resolve(folder)), files };
}

export function missingFile({ label }: Checkpoint, name: string): TitanError {
  return new TitanError("not_found", `${label} has no ${name}`, {
    hint: "A model to import has config.json, a tokenizer and all of its .safetensors files.",
  });
}

export function cannotImport({ label }: Checkpoint, why: string): TitanError {
  return new TitanError("unsupported", `cannot import ${label}: ${why}`, { hint: GGUF_ADVICE });
}

export function refuseLfsPointer(path: string, start: Buffer): void {
  if (!start.toString("latin1", 0, 32).startsWith("version https://git-lfs")) return;
  throw new TitanError("invalid_input", `${path} is a Git LFS pointer, not the file itself`, {
    hint: "Run `git lfs pull` in its folder.",
  });
}

export async function readSmallFile(file: ByteSource): Promise<Buffer> {
  if (file.bytes > MAX_SMALL_FILE_BYTES) {
    throw damaged(
      file.path,
      `it is ${formatBytes(file.bytes)}, over the limit of ${formatBytes(MAX_SMALL_FILE_BYTES)}`,
    );
  }
  const bytes = Buffer.from(await file.read(0, file.bytes));
  refuseLfsPointer(file.path, bytes);
  return bytes;
}

/** `path` names the file in errors. */
export function checkShape<T>(path: string, value: unknown, schema: z.ZodType<T>): T {
  const result = schema.safeParse(value);
  if (result.success) return result.data;
  const [issue] = result.error.issues;
  throw damaged(path, `${issue?.path.join(".").slice(0, 200) || "its content"}: ${issue?.message}`);
}

export function parseJson<T>(path: string, text: string, schema: z.ZodType<T>): T {
  let value: unknown;
  try {
    value = JSON.parse(text);
  } catch (error) {
    throw damaged(path, `it is not JSON (${messageOf(error).replace(/\p{Cc}/gu, " ")})`);
  }
  return checkShape(path, value, schema);
}

/** Undefined if the checkpoint has no such file. */
export async function readJson<T>(checkpoint: Checkpoint, name: string, schema: z.ZodType<T>): Promise<T | undefined> {
  const file = checkpoint.files.get(name);
  return file && parseJson(file.path, decodeText(await readSmallFile(file)), schema);
}
