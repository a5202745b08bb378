import { afterAll, beforeAll, vi } from "vitest";
import { connectLocalWorker } from "../../coordinator/cluster/connect.js";
import { LocalWorker } from "../../coordinator/cluster/local-workers.js";
import { TitanError } from "../../core/errors.js";
import { log } from "../../core/log.js";
import { fromStatus } from "../../proto/calls.js";
import { MAX_GROWTH_BYTES } from "./fuzz.js";

const CALL_MS = 60_000;

/** A real worker for a test file, with small limits on its memory and disk. */
export function useFuzzedWorker() {
  const local = new LocalWorker(1, { backend: "cpu", threads: 1, args: ["--memory", "64 MB", "--disk", "64 MB"] });
  const said = vi.spyOn(log, "debug");
  const clients = new Map();
  let peakBytes;

  async function start() {
    for (const client of clients.values()) client.close();
    clients.clear();
    await local.start();
    worker.handle = await connectLocalWorker(local);
    peakBytes = (await worker.handle.statistics()).peakRssBytes;
  }

  /** Starts it again if it has died, so that one run finds several faults. */
  async function checkHealth() {
    const before = peakBytes;
    try {
      peakBytes = (await worker.handle.statistics({ timeoutMs: CALL_MS })).peakRssBytes;
    } catch {
      await start();
      const lines = said.mock.calls.map(([line]) => line).filter((line) => /assert|error|fatal|abort/i.test(line));
      throw new Error(`the worker died: ${lines.at(-1) ?? "with no last words"}`);
    } finally {
      said.mockClear();
    }
    if (peakBytes - before > MAX_GROWTH_BYTES) throw new Error(`the worker took ${peakBytes - before} bytes more`);
  }

  function converse(service, method, requests, { isDone, firstOnly } = {}) {
    if (!clients.has(service)) clients.set(service, worker.handle.client(service));
    const { path, requestSerialize, responseDeserialize } = service.service[method];
    const options = { deadline: Date.now() + CALL_MS };
    const call = clients.get(service).makeBidiStreamRequest(path, requestSerialize, responseDeserialize, options);
    const responses = [];
    const send = (more) => {
      for (const request of more) call.write(request);
    };
    return new Promise((resolve, reject) => {
      call.on("data", (response) => {
        responses.push(response);
        if (firstOnly) {
          resolve(responses);
          call.cancel();
        } else if (!call.writableEnded && isDone(response, send)) call.end();
      });
      call.on("error", (error) =>
        reject(error.metadata.get("titan-code")[0] ? fromStatus(error, local.name) : new Error(error.message)),
      );
      call.on("end", () => resolve(responses));
      send(requests);
      if (!isDone) call.end();
    });
  }

  const worker = {
    handle: undefined,
    /**
     * Makes a call of any kind, and gives its responses once the worker has proved alive. The call's own side ends at
     * once, or when `isDone(response, send)` says so; `firstOnly` cancels it after one response.
     * Only a refusal by Titan's code is a `TitanError`.
     */
    call: (service, method, requests, ending?) => converse(service, method, requests, ending).finally(checkHealth),
  };
  beforeAll(start);
  afterAll(() => {
    for (const client of clients.values()) client.close();
    return local.stop();
  });
  return worker;
}

/** Replies and events carry their errors as fields. */
export function throwIfFailed(code, message) {
  if (code) throw new TitanError(code, message);
}
