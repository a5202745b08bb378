import { messageOf } from "../../core/errors.js";
import { log } from "../../core/log.js";
import { joinHostPort } from "../../proto/host-port.js";
import { SERVICE_TYPE } from "../../proto/mdns.js";
import { browse } from "./discovery.js";
import { type FoundService, MAX_ADDRESSES } from "./mdns-answers.js";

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
    const onFound = (service: FoundService): void => {
      if (service.kind !== "worker" || service.nodeId !== nodeId) return;
      for (const address of service.addresses) attempt(joinHostPort(address, service.port));
    };
    known.forEach(attempt);
    browse([SERVICE_TYPE], onFound, { timeoutMs: SEARCH_MS, signal })
      .catch((error: unknown) => log.debug(`the search for node ${nodeId} ended: ${messageOf(error)}`))
      .then(() => Promise.allSettled(attempts.values()))
      .then(() => resolve(undefined));
  });
}
