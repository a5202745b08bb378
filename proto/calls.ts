import {
  type CallOptions,
  type ClientUnaryCall,
  type handleUnaryCall,
  Metadata,
  type requestCallback,
  type ServiceError,
  type StatusObject,
  status,
} from "@grpc/grpc-js";
import { type ErrorCode, isErrorCode, TitanError, toTitanError } from "../core/errors.js";
import { log } from "../core/log.js";

const STATUS_OF: Record<ErrorCode, status> = {
  invalid_input: status.INVALID_ARGUMENT,
  not_found: status.NOT_FOUND,
  unsupported: status.UNIMPLEMENTED,
  context_length_exceeded: status.OUT_OF_RANGE,
  over_budget: status.RESOURCE_EXHAUSTED,
  resource_exhausted: status.RESOURCE_EXHAUSTED,
  unavailable: status.UNAVAILABLE,
  incompatible: status.FAILED_PRECONDITION,
  permission_denied: status.PERMISSION_DENIED,
  data_loss: status.DATA_LOSS,
  cancelled: status.CANCELLED,
  internal: status.INTERNAL,
};

/** What a handler fails with. The code and the hint travel in the trailers, and `fromStatus` restores them. */
export function toStatus(thrown: unknown): StatusObject {
  const error = toTitanError(thrown);
  if (error.code === "internal") log.error({ err: error.cause ?? error }, error.message);
  const metadata = new Metadata();
  metadata.set("titan-code", error.code);
  if (error.hint) metadata.set("titan-hint-bin", Buffer.from(error.hint));
  return { code: STATUS_OF[error.code], details: error.message, metadata };
}

/** Turns a failed call to the worker `name` into an error for people. Other errors pass through. */
export function fromStatus(thrown: unknown, name: string): TitanError {
  const { code, details, metadata } = (thrown ?? {}) as Partial<ServiceError>;
  if (!(metadata instanceof Metadata)) return toTitanError(thrown);
  const as = (kind: ErrorCode, text: string, hint?: string): TitanError =>
    new TitanError(kind, `worker ${name}${text}`, { hint, cause: thrown });
  const sent = metadata.get("titan-code")[0];
  if (isErrorCode(sent)) return as(sent, `: ${details}`, metadata.get("titan-hint-bin")[0]?.toString());
  if (code === status.UNIMPLEMENTED) {
    return as("incompatible", " does not know this call", "Check its port, or run `titan up` to update it.");
  }
  const hint = "Check that the machine is awake and on the network. `titan up` starts its worker.";
  if (code === status.DEADLINE_EXCEEDED) return as("unavailable", " did not answer in time", hint);
  const reason = (details ?? "").replace(
    /^No connection established\. Last error: (Error: )?|\.? Resolution note:.*$/gs,
    "",
  );
  return as("unavailable", ` cannot be reached: ${reason.trim().split("\n")[0]}`, hint);
}

/** A unary handler from an async function. */
export function unaryHandler<Request, Response>(
  handle: (request: Request) => Promise<Response>,
): handleUnaryCall<Request, Response> {
  return (call, respond) => {
    handle(call.request).then(
      (response) => respond(null, response),
      (error: unknown) => respond(toStatus(error)),
    );
  };
}

/** Makes one call to the worker `name`, as in `unary(name, limits, (...rest) => client.drain(request, ...rest))`. */
export function unary<Response>(
  name: string,
  { timeoutMs, signal }: { timeoutMs: number; signal?: AbortSignal | undefined },
  start: (options: CallOptions, done: requestCallback<Response>) => ClientUnaryCall,
): Promise<Response> {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const cancel = (): void => call.cancel();
    const call = start({ deadline: Date.now() + timeoutMs }, (error, response) => {
      signal?.removeEventListener("abort", cancel);
      if (response) resolve(response);
      else reject(signal?.aborted ? signal.reason : fromStatus(error, name));
    });
    signal?.addEventListener("abort", cancel);
  });
}
