import { once } from "node:events";
import { connect } from "node:net";
import { hostOf, portOf } from "../../proto/host-port.js";

const SAMPLES = 5;

/** Far above a LAN's round trip. Each command waits this long for an address that drops packets. */
const CONNECT_TIMEOUT_MS = 300;

/** One of a worker's addresses. It has no round trip if it did not answer, or if another machine did. */
export interface Route {
  address: string;
  roundTripMs: number | undefined;
}

async function timeConnect(address: string): Promise<number> {
  const startMs = performance.now();
  const socket = connect({ host: hostOf(address), port: portOf(address) }).on("error", () => {});
  try {
    await once(socket, "connect", { signal: AbortSignal.timeout(CONNECT_TIMEOUT_MS) });
    return performance.now() - startMs;
  } finally {
    socket.destroy();
  }
}

export function fastestFirst(routes: Route[]): Route[] {
  const cost = (route: Route): number => route.roundTripMs ?? Number.MAX_VALUE;
  return routes.toSorted((a, b) => cost(a) - cost(b));
}

/** Opening a TCP connection takes one round trip. The best sample counts, since a busy machine only adds time. */
export async function measureRoutes(addresses: string[]): Promise<Route[]> {
  const routes = await Promise.all(
    addresses.map(async (address) => ({ address, roundTripMs: await timeConnect(address).catch(() => undefined) })),
  );
  // One at a time from here on, so that no sample includes the work of starting another.
  for (let sample = 1; sample < SAMPLES; sample++) {
    for (const route of routes) {
      if (route.roundTripMs === undefined) continue;
      route.roundTripMs = Math.min(route.roundTripMs, await timeConnect(route.address).catch(() => Infinity));
    }
  }
  return fastestFirst(routes);
}
