import { messageOf } from "../../core/errors.js";
import { log } from "../../core/log.js";
import { joinHostPort } from "../../proto/host-port.js";
import { SERVICE_TYPE } from "../../proto/mdns.js";
import { browse } from "./discovery.js";
import { MAX_ADDRESSES, type Sighting } from "./sightings.js";

/** Time for three queries. Each command waits this long for a worker that is off. */
const SEARCH_MS = 1500;

/** Bounds the dialling that announcements can cause. */
const MAX_CANDIDATES = 4 * MAX_ADDRESSES;

/**
 * Tries the `known` addresses, and those that mDNS gives for the node, and returns the first that `verify` accepts.
 * Only `verify` decides: an announcement proves nothing. Abort `signal` afterwards, to stop the search.
 */
export function searchForNode<T>(
  nodeId: string,
  known: string[],
  verify: (address: string) => Promise<T | undefined>,
  signal: AbortSignal,
): Promise<T | undefined> {
  return new Promise((resolve) => {
    const attempts = new Map<string, Promise<void>>();
    const attempt = (address: string): void => {
      if (attempts.has(address) || attempts.size >= MAX_CANDIDATES) return;
      const accept = (found: T | undefined): void => (found ? resolve(found) : undefined);
      attempts.set(address, verify(address).then(accept));
    };
    const onSighting = (sighting: Sighting): void => {
      if (sighting.kind !== "worker" || sighting.nodeId !== nodeId) return;
      for (const address of sighting.addresses) attempt(joinHostPort(address, sighting.port));
    };
    known.forEach(attempt);
    browse([SERVICE_TYPE], onSighting, { timeoutMs: SEARCH_MS, signal })
      .catch((error: unknown) => log.debug(`the search for node ${nodeId} ended: ${messageOf(error)}`))
      .then(() => Promise.allSettled(attempts.values()))
      .then(() => resolve(undefined));
  });
}
