import { existsSync } from "node:fs";
import { basename, join } from "node:path";
import type { ServerWritableStream } from "@grpc/grpc-js";
import { TitanError } from "../../core/errors.js";
import { log } from "../../core/log.js";
import { toStatus } from "../../proto/calls.js";
import type { BenchServiceHandlers } from "../../proto/services.js";
import type { WorkerContext } from "../context.js";
import type { Listening } from "../listen.js";
import { type OwnServices, serveLeader } from "./serve-leader.js";

/** Runs a benchmark's launch, and reports its events as lines of JSON. A worker does not know what is in either. */
export type RunLaunch = (
  request: { modelPath: string; memoryLimitBytes: number | undefined; json: string },
  onEvent: (line: string) => void,
  signal: AbortSignal,
) => Promise<void>;

/** A handler whose signal aborts when the caller leaves. */
function streamHandler<Request, Response>(
  handle: (request: Request, send: (response: Response) => void, signal: AbortSignal) => Promise<void>,
): (call: ServerWritableStream<Request, Response>) => void {
  return (call) => {
    const left = new AbortController();
    call.on("cancelled", () => left.abort(new TitanError("cancelled", "the coordinator has gone")));
    handle(call.request, (response) => void (call.cancelled || call.write(response)), left.signal).then(
      () => call.end(),
      (error: unknown) => call.cancelled || call.emit("error", toStatus(error)),
    );
  };
}

function wholeModelPath({ store }: WorkerContext, file: string): string {
  const path = join(store.modelsDir, file);
  if (file === basename(file) && /\.gguf$/i.test(file) && existsSync(path)) return path;
  throw new TitanError("not_found", "it does not hold the whole model", { hint: "Run `titan deploy MODEL --full`." });
}

export function benchService(
  context: WorkerContext,
  listening: Listening,
  services: OwnServices,
  runLaunch: RunLaunch,
): BenchServiceHandlers {
  let leading: { left: AbortSignal; ended: Promise<unknown> } | undefined;
  return {
    Lead: streamHandler(async ({ modelFile, job }, send, signal) => {
      const modelPath = wholeModelPath(context, modelFile);
      const request = { modelPath, memoryLimitBytes: context.options.memoryBytes, json: job };
      if (leading?.left.aborted) await leading.ended;
      if (leading || context.drain.draining) {
        throw new TitanError("unavailable", leading ? "it is leading another benchmark" : "it has been drained", {
          hint: "Run the command again when it is free.",
        });
      }
      log.info(`leading a benchmark of ${modelFile}`);
      const running = services.experts
        .freeUnused()
        .then(() => runLaunch(request, (event) => send({ event }), signal))
        .finally(() => {
          leading = undefined;
        });
      leading = { left: signal, ended: running.catch(() => {}) };
      await running;
    }),
    Lend: streamHandler((keys, send, signal) =>
      serveLeader(services, listening.host, keys, (port) => send({ port }), signal),
    ),
  };
}
