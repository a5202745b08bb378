import { writeAtomically } from "../../core/atomic-file.js";
import { TitanError } from "../../core/errors.js";
import { encodeHeader } from "./encode-header.js";
import { alignUp, type TensorInfo } from "./format.js";
import type { Metadata } from "./metadata.js";

/** Appends to one tensor. Await each call; the chunk may be reused once it resolves. */
export type PushChunk = (chunk: ArrayBufferView) => Promise<void>;

/** The size of the file that `writeGguf` would write. */
export function ggufBytes(metadata: Metadata, tensors: readonly TensorInfo[]): number {
  return encodeHeader(metadata, tensors).fileBytes;
}

/**
 * Writes a GGUF atomically, holding only its header in memory. `fill` is called for each tensor in order, and must
 * push exactly that tensor's bytes, in chunks of any size. If it throws, no file is left.
 */
export async function writeGguf<Tensor extends TensorInfo>(
  path: string,
  metadata: Metadata,
  tensors: readonly Tensor[],
  fill: (tensor: Tensor, push: PushChunk) => Promise<void>,
): Promise<void> {
  const { header, tensors: stored, alignment } = encodeHeader(metadata, tensors);
  await writeAtomically(path, async (file) => {
    let position = 0;
    const push: PushChunk = async (chunk) => {
      const bytes = new Uint8Array(chunk.buffer, chunk.byteOffset, chunk.byteLength);
      const start = position;
      position += bytes.length;
      for (let done = 0; done < bytes.length; ) {
        done += (await file.write(bytes, done, bytes.length - done, start + done)).bytesWritten;
      }
    };
    await push(header);
    for (const [i, { name, offset, bytes }] of stored.entries()) {
      await fill(tensors[i] as Tensor, push);
      if (position !== offset + bytes) {
        throw new TitanError("internal", `the tensor ${name} was given ${position - offset} bytes instead of ${bytes}`);
      }
      await push(new Uint8Array(alignUp(position, alignment) - position));
    }
  });
}
