import type { ClientDuplexStream } from "@grpc/grpc-js";
import { TitanError } from "../../core/errors.js";
import { fromStatus } from "../../proto/calls.js";
import type { Reply__Output as Reply } from "../../proto/generated/titan/v1/Reply.js";
import type { ServeRequest } from "../../proto/generated/titan/v1/ServeRequest.js";
import type { ServeResponse__Output as ServeResponse } from "../../proto/generated/titan/v1/ServeResponse.js";
import { ExpertService, type ExpertServiceClient } from "../../proto/services.js";
import { optimiseSooner } from "../../proto/tier-up.js";
import type { WorkerHandle } from "../cluster/worker-handle.js";

/** A frozen machine's kernel still accepts the connection, and keepalive starts only once it has answered. */
const CONNECT_TIMEOUT_MS = 2500;
/** How long a worker gets to save its hot set. */
const GOODBYE_MS = 500;
/** gRPC's own prefix to each message. */
const PREFIX_BYTES = 5;

export interface CallEvents {
  onReply(reply: Reply): void;
  onBytes(bytes: number): void;
}

/** One stream to a worker's expert service, on a connection of its own. */
export class ExpertCall {
  /** Aborts, with the cause, when the stream ends for any reason. */
  readonly signal: AbortSignal;
  readonly #ended = new AbortController();
  readonly #client: ExpertServiceClient;
  readonly #stream: ClientDuplexStream<ServeRequest, ServeResponse>;
  readonly #waiting: ((response: ServeResponse) => void)[] = [];

  constructor(worker: WorkerHandle, { onReply, onBytes }: CallEvents) {
    optimiseSooner();
    this.signal = this.#ended.signal;
    this.#client = worker.client(ExpertService, "experts");
    const { path, requestSerialize, responseDeserialize } = ExpertService.service.Serve;
    const counted = (message: Buffer): Buffer => {
      onBytes(PREFIX_BYTES + message.length);
      return message;
    };
    this.#stream = this.#client.makeBidiStreamRequest(
      path,
      (request: ServeRequest) => counted(requestSerialize(request)),
      (message) => responseDeserialize(counted(message)),
    );
    const lose = (why: string): void => this.abort(new TitanError("unavailable", `worker ${worker.name} ${why}`));
    this.#stream.on("data", (response: ServeResponse) => {
      if (this.signal.aborted) return;
      if (response.reply) onReply(response.reply);
      else this.#waiting.shift()?.(response);
    });
    this.#stream.on("error", (error) => this.abort(fromStatus(error, worker.name)));
    this.#stream.on("status", () => lose("closed the connection"));
    this.#client.waitForReady(Date.now() + CONNECT_TIMEOUT_MS, (error) => error && lose("did not answer in time"));
  }

  send(request: ServeRequest): void {
    if (!this.signal.aborted && !this.#stream.writableEnded) this.#stream.write(request);
  }

  /** Sends an Open or a Settle, and waits for its answer. */
  ask(request: ServeRequest): Promise<ServeResponse> {
    return new Promise((resolve, reject) => {
      this.signal.throwIfAborted();
      const fail = (): void => reject(this.signal.reason);
      this.signal.addEventListener("abort", fail);
      this.#waiting.push((response) => {
        this.signal.removeEventListener("abort", fail);
        resolve(response);
      });
      this.send(request);
    });
  }

  abort(reason: unknown): void {
    if (this.signal.aborted) return;
    this.#ended.abort(reason);
    this.#stream.cancel();
    this.#client.close();
  }

  /** Ends the stream from this side. It is cut off if the worker does not follow soon. */
  end(): void {
    const timer = setTimeout(() => this.abort(new TitanError("cancelled", "interrupted")), GOODBYE_MS).unref();
    this.signal.addEventListener("abort", () => clearTimeout(timer));
    this.#stream.end();
  }
}
