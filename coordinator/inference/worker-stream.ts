import { TitanError } from "../../core/errors.js";
import { fromStatus } from "../../proto/calls.js";
import type { ServeRequest } from "../../proto/generated/titan/v1/ServeRequest.js";
import type { ServeResponse__Output as ServeResponse } from "../../proto/generated/titan/v1/ServeResponse.js";
import { ExpertService } from "../../proto/services.js";
import { optimiseSooner } from "../../proto/tier-up.js";
import type { WorkerHandle } from "../cluster/worker-handle.js";

/** A frozen machine's kernel still accepts the connection, and keepalive starts only once it has answered. */
const CONNECT_TIMEOUT_MS = 2500;
/** gRPC's own prefix to each message. */
const PREFIX_BYTES = 5;

/** One stream to a worker's expert service. Messages arrive in order, or the stream ends. */
export interface WorkerStream {
  write(request: ServeRequest): void;
  /** Asks the worker to end the stream, which lets it save its hot set. */
  end(): void;
  cancel(): void;
}

export interface StreamEvents {
  onMessage(response: ServeResponse): void;
  /** The size of each message, both ways. */
  onBytes(bytes: number): void;
  /** May come more than once. The first has the cause. */
  onEnd(cause: TitanError): void;
}

/** Opens a stream over gRPC, on a connection of its own. */
export function dialWorker(worker: WorkerHandle, { onMessage, onBytes, onEnd }: StreamEvents): WorkerStream {
  optimiseSooner();
  const client = worker.client(ExpertService, "experts");
  const { path, requestSerialize, responseDeserialize } = ExpertService.service.Serve;
  const counted = (message: Buffer): Buffer => {
    onBytes(PREFIX_BYTES + message.length);
    return message;
  };
  const stream = client.makeBidiStreamRequest(
    path,
    (request: ServeRequest) => counted(requestSerialize(request)),
    (message) => responseDeserialize(counted(message)),
  );
  const lose = (why: string): void => onEnd(new TitanError("unavailable", `worker ${worker.name} ${why}`));
  stream.on("data", onMessage);
  stream.on("error", (error) => onEnd(fromStatus(error, worker.name)));
  stream.on("status", () => lose("closed the connection"));
  client.waitForReady(Date.now() + CONNECT_TIMEOUT_MS, (error) => error && lose("did not answer in time"));
  return {
    write: (request) => void (stream.writableEnded || stream.write(request)),
    end: () => void stream.end(),
    cancel() {
      stream.cancel();
      client.close();
    },
  };
}
