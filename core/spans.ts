import type { FileHandle } from "node:fs/promises";

/** A run of bytes in one of a model's files. */
export interface Span {
  file: number;
  offset: number;
  bytes: number;
}

/** Fills `target` from `offset` on. False if the file ends first. */
export async function readFully(file: FileHandle, target: Buffer, offset: number): Promise<boolean> {
  for (let done = 0; done < target.length; ) {
    const { bytesRead } = await file.read(target, done, target.length - done, offset + done);
    if (bytesRead === 0) return false;
    done += bytesRead;
  }
  return true;
}

export async function writeFully(file: FileHandle, source: Buffer, offset: number): Promise<void> {
  for (let done = 0; done < source.length; ) {
    done += (await file.write(source, done, source.length - done, offset + done)).bytesWritten;
  }
}

/** Fills each of `targets` from its span. False if a file is absent or too short. */
export async function readSpans(
  files: readonly (FileHandle | undefined)[],
  spans: readonly Span[],
  targets: readonly Buffer[],
): Promise<boolean> {
  for (const [index, span] of spans.entries()) {
    const [file, target] = [files[span.file], targets[index]];
    if (!file || !target || !(await readFully(file, target, span.offset))) return false;
  }
  return true;
}
