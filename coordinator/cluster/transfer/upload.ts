import { once } from "node:events";
import type { ClientDuplexStream } from "@grpc/grpc-js";
import { TitanError } from "../../../core/errors.js";
import { formatDuration, KiB } from "../../../core/units.js";
import type { ModelReader } from "../../../models/hashes/model-reader.js";
import type { HashedPiece } from "../../../models/hashes/piece-hashes.js";
import { fromStatus } from "../../../proto/calls.js";
import type { Throttle } from "./throttle.js";

const CHUNK_BYTES = 512 * KiB;

/** Keepalive notices a dead worker. This is for one that answers pings while its disk hangs. */
const STALL_MS = 120_000;

export interface UploadOptions {
  throttle?: Throttle | undefined;
  signal?: AbortSignal | undefined;
}

export interface Upload<Request> {
  write(request: Request): Promise<void>;
  sendPieces(reader: ModelReader, pieces: readonly HashedPiece[]): Promise<void>;
  /** Aborts when the call fails. */
  signal: AbortSignal;
}

/** Lets `send` write to the worker `name`, at the pace of the link, and waits for the worker's verdict. */
export async function upload<Request extends { header?: unknown; data?: unknown }, Response>(
  name: string,
  call: ClientDuplexStream<Request, Response>,
  options: UploadOptions,
  send: (upload: Upload<Request>) => Promise<void>,
): Promise<void> {
  const ended = new AbortController();
  const { signal } = ended;
  const verdict = new Promise<void>((resolve) => call.on("status", () => resolve()));
  const stall = setTimeout(() => {
    const hint = "Check its disk, and deploy again. What has arrived is kept.";
    ended.abort(new TitanError("unavailable", `worker ${name} took nothing for ${formatDuration(STALL_MS)}`, { hint }));
  }, STALL_MS);
  const interrupt = (): void => ended.abort(options.signal?.reason);
  options.signal?.addEventListener("abort", interrupt);
  signal.addEventListener("abort", () => call.cancel());
  call.on("error", (error) => ended.abort(fromStatus(error, name))).on("data", () => stall.refresh());

  const write = async (request: Request): Promise<void> => {
    signal.throwIfAborted();
    if (!call.write(request)) await once(call, "drain", { signal });
    stall.refresh();
  };
  const chunkBytes = Math.ceil(Math.min(CHUNK_BYTES, (options.throttle?.bytesPerSec ?? Number.POSITIVE_INFINITY) / 10));
  const sendPieces = async (reader: ModelReader, pieces: readonly HashedPiece[]): Promise<void> => {
    for (const { hash, partBytes, spans } of pieces) {
      await write({ header: { hash, partBytes } } as Request);
      for (const { file, offset, bytes } of spans) {
        for (let done = 0; done < bytes; done += chunkBytes) {
          const data = Buffer.allocUnsafe(Math.min(chunkBytes, bytes - done));
          await reader.read([{ file, offset: offset + done, bytes: data.length }], [data]);
          await options.throttle?.pass(data.length, signal);
          await write({ data } as Request);
        }
      }
    }
  };

  try {
    options.signal?.throwIfAborted();
    await send({ write, sendPieces, signal });
    call.end();
    await verdict;
    signal.throwIfAborted();
  } catch (error) {
    throw signal.aborted ? signal.reason : error;
  } finally {
    clearTimeout(stall);
    options.signal?.removeEventListener("abort", interrupt);
    ended.abort();
  }
}
