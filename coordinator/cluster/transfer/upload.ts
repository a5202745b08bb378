import { once } from "node:events";
import type { ClientDuplexStream } from "@grpc/grpc-js";
import { TitanError } from "../../../core/errors.js";
import { formatDuration } from "../../../core/units.js";
import type { ModelReader } from "../../../models/hashes/model-reader.js";
import type { HashedPiece } from "../../../models/hashes/piece-hashes.js";
import { fromStatus } from "../../../proto/calls.js";
import { CHUNK_BYTES } from "../../../proto/record.js";
import type { WorkerHandle } from "../worker-handle.js";
import { type Delivery, Swarm } from "./swarm.js";
import type { Throttle } from "./throttle.js";

/** Keepalive notices a dead worker. This is for one that answers pings while its disk hangs. */
const STALL_MS = 120_000;

export interface UploadOptions {
  throttle?: Throttle | undefined;
  /** Transfers that share one pass their pieces on to each other. */
  swarm?: Swarm | undefined;
  signal?: AbortSignal | undefined;
}

export interface Upload<Request> {
  write(request: Request): Promise<void>;
  /** Resolves, once all are on the worker's disk, to the bytes that other workers gave it. */
  sendPieces(
    reader: ModelReader,
    delivery: Omit<Delivery, "worker" | "upload" | "onStored" | "signal">,
  ): Promise<number>;
  /** Aborts when the call fails. */
  signal: AbortSignal;
}

/** Lets `send` write to the worker, at the pace of the link, and waits for the worker's verdict. */
export async function upload<Request extends { header?: unknown; data?: unknown }, Response, Result>(
  worker: WorkerHandle,
  call: ClientDuplexStream<Request, Response>,
  options: UploadOptions,
  send: (upload: Upload<Request>) => Promise<Result>,
): Promise<Result> {
  const { name } = worker;
  const ended = new AbortController();
  const { signal } = ended;
  const verdict = new Promise<void>((resolve) => call.on("status", () => resolve()));
  const { swarm = new Swarm() } = options;
  const stall = setTimeout(() => {
    if (swarm.isWaiting(worker)) return void stall.refresh();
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
  const sendPiece = async (reader: ModelReader, { hash, partBytes, spans }: HashedPiece): Promise<void> => {
    await write({ header: { hash, partBytes } } as Request);
    for (const { file, offset, bytes } of spans) {
      for (let done = 0; done < bytes; done += chunkBytes) {
        const data = Buffer.allocUnsafe(Math.min(chunkBytes, bytes - done));
        await reader.read([{ file, offset: offset + done, bytes: data.length }], [data]);
        await options.throttle?.pass(data.length, signal);
        await write({ data } as Request);
      }
    }
  };
  const sendPieces: Upload<Request>["sendPieces"] = (reader, delivery) =>
    swarm.deliver({
      worker,
      ...delivery,
      signal,
      upload: (piece) => sendPiece(reader, piece),
      onStored: (listener) => call.on("data", ({ storedHash }: { storedHash: string }) => listener(storedHash)),
    });

  try {
    options.signal?.throwIfAborted();
    const result = await send({ write, sendPieces, signal });
    call.end();
    await verdict;
    signal.throwIfAborted();
    return result;
  } catch (error) {
    throw signal.aborted ? signal.reason : error;
  } finally {
    clearTimeout(stall);
    options.signal?.removeEventListener("abort", interrupt);
    ended.abort();
  }
}
