import type { Clock } from "../../core/clock.js";
import { TitanError } from "../../core/errors.js";
import type { Reply__Output as Reply } from "../../proto/generated/titan/v1/Reply.js";
import type { ServeRequest } from "../../proto/generated/titan/v1/ServeRequest.js";
import type { ServeResponse__Output as ServeResponse } from "../../proto/generated/titan/v1/ServeResponse.js";
import type { WorkerHandle } from "../cluster/worker-handle.js";
import type { Environment } from "./environment.js";
import type { WorkerStream } from "./worker-stream.js";

/** How long a worker gets to save its hot set. */
const GOODBYE_MS = 500;

export interface CallEvents {
  onReply(reply: Reply): void;
  onBytes(bytes: number): void;
}

/** One stream to a worker's expert service, on a connection of its own. */
export class WorkerCall {
  /** Aborts, with the cause, when the stream ends for any reason. */
  readonly signal: AbortSignal;
  readonly #ended = new AbortController();
  readonly #clock: Clock;
  readonly #stream: WorkerStream;
  readonly #waiting: ((response: ServeResponse) => void)[] = [];

  constructor({ clock, dial }: Environment, worker: WorkerHandle, { onReply, onBytes }: CallEvents) {
    this.signal = this.#ended.signal;
    this.#clock = clock;
    this.#stream = dial(worker, {
      onBytes,
      onEnd: (cause) => this.abort(cause),
      onMessage: (response) => {
        if (this.signal.aborted) return;
        if (response.reply) onReply(response.reply);
        else this.#waiting.shift()?.(response);
      },
    });
  }

  send(request: ServeRequest): void {
    if (!this.signal.aborted) this.#stream.write(request);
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
  }

  /** Ends the stream from this side. It is cut off if the worker does not follow soon. */
  end(): void {
    const timer = this.#clock.after(GOODBYE_MS, () => this.abort(new TitanError("cancelled", "interrupted")));
    this.signal.addEventListener("abort", () => timer.cancel());
    this.#stream.end();
  }
}
