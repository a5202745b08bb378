import { median } from "../core/statistics.js";
import { KiB } from "../core/units.js";
import { fromStatus } from "./calls.js";
import type { NodeServiceClient } from "./services.js";

const TIMEOUT_MS = 20_000;
const PINGS = { most: 200, least: 5, ms: 150 };
/** The messages in flight fill a 10 Gbit/s link with a round trip of 1 ms, and take under a second on Wi-Fi. */
const FLOOD = { messageBytes: 256 * KiB, inFlight: 8, warmUp: 8, ms: 200 };

export interface LinkRates {
  roundTripMs: number;
  linkBytesPerSec: number;
}

interface Echo {
  send(payload?: Buffer): void;
  answered(): Promise<void>;
}

/** The median, through gRPC and TLS, since that is what a layer pays. */
async function roundTripMs(echo: Echo): Promise<number> {
  const times: number[] = [];
  const endMs = performance.now() + PINGS.ms;
  while (times.length < PINGS.least || (times.length < PINGS.most && performance.now() < endMs)) {
    const startMs = performance.now();
    echo.send();
    await echo.answered();
    times.push(performance.now() - startMs);
  }
  return median(times);
}

/** Timed from one answer to a later one, so that neither TCP's slow start nor the round trip counts. */
async function bytesPerSec(echo: Echo): Promise<number> {
  const payload = Buffer.alloc(FLOOD.messageBytes);
  const replaceOne = (): Promise<void> => echo.answered().then(() => echo.send(payload));
  for (let sent = 0; sent < FLOOD.inFlight; sent++) echo.send(payload);
  for (let answers = 0; answers < FLOOD.warmUp; answers++) await replaceOne();
  const startMs = performance.now();
  let answers = 0;
  for (; answers < FLOOD.inFlight || performance.now() - startMs < FLOOD.ms; answers++) await replaceOne();
  const rate = (answers * payload.length * 1000) / (performance.now() - startMs);
  // What is still on its way would slow the next worker's measurement.
  for (let left = FLOOD.inFlight; left > 0; left--) await echo.answered();
  return rate;
}

/** Takes about 0.4 s, and fills the link meanwhile. */
export async function linkRates(name: string, client: NodeServiceClient, signal?: AbortSignal): Promise<LinkRates> {
  signal?.throwIfAborted();
  const call = client.echo({ deadline: Date.now() + TIMEOUT_MS }).on("error", () => {});
  const answers = call[Symbol.asyncIterator]();
  const cancel = (): void => call.cancel();
  signal?.addEventListener("abort", cancel);
  const echo: Echo = {
    send: (payload = Buffer.alloc(0)) => void call.write({ payload }),
    async answered() {
      if ((await answers.next()).done) throw new Error(`worker ${name} ended the measurement of its link`);
    },
  };
  try {
    // The first answer waits for the connection.
    echo.send();
    await echo.answered();
    return { roundTripMs: await roundTripMs(echo), linkBytesPerSec: await bytesPerSec(echo) };
  } catch (error) {
    throw signal?.aborted ? signal.reason : fromStatus(error, name);
  } finally {
    signal?.removeEventListener("abort", cancel);
    cancel();
  }
}
