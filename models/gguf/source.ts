import { open, stat } from "node:fs/promises";
import { errnoOf, TitanError } from "../../core/errors.js";

/** A file that can be read in ranges, on disk or over HTTP. */
export interface ByteSource {
  /** Names it in errors and layouts. */
  path: string;
  bytes: number;
  /** Never asked for bytes past `bytes`. Gives fewer than `length` only if the file has shrunk. */
  read(offset: number, length: number): Promise<Uint8Array>;
}

async function readRange(path: string, offset: number, length: number): Promise<Uint8Array> {
  const file = await open(path);
  try {
    const buffer = Buffer.allocUnsafeSlow(length);
    let filled = 0;
    while (filled < length) {
      const { bytesRead } = await file.read(buffer, filled, length - filled, offset + filled);
      if (bytesRead === 0) break;
      filled += bytesRead;
    }
    return buffer.subarray(0, filled);
  } finally {
    await file.close();
  }
}

/** A model file on disk. It holds no descriptor between reads, so there is nothing to close. */
export async function fileSource(path: string): Promise<ByteSource> {
  const info = await stat(path).catch((error: unknown) => {
    if (errnoOf(error) !== "ENOENT" && errnoOf(error) !== "ENOTDIR") throw error;
    throw new TitanError("not_found", `the model file ${path} does not exist`, { hint: "Check the path." });
  });
  if (!info.isFile()) {
    throw new TitanError("invalid_input", `${path} is ${info.isDirectory() ? "a folder" : "not a regular file"}`, {
      hint: "Name a .gguf file. `titan import` makes one from a safetensors folder.",
    });
  }
  return { path, bytes: info.size, read: (offset, length) => readRange(path, offset, length) };
}
