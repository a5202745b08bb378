import { unary } from "../../proto/calls.js";
import { type LinkRates, linkRates } from "../../proto/link-rates.js";
import { NodeService } from "../../proto/services.js";
import { checkPeerKeys, peerOf } from "./peers.js";
import type { WorkerHandle } from "./worker-handle.js";

export type { LinkRates };

const HOP_TIMEOUT_MS = 30_000;

/** The link from this machine to a worker. */
export function measureLink(worker: WorkerHandle, signal?: AbortSignal): Promise<LinkRates> {
  return worker.withClient(NodeService, (client) => linkRates(worker.name, client, signal));
}

/** The link from one worker to another. Its error says why there is none, and what to do. */
export async function measureHop(from: WorkerHandle, to: WorkerHandle, signal?: AbortSignal): Promise<LinkRates> {
  checkPeerKeys(from, to);
  const [request, limits] = [{ peer: peerOf(from, to) }, { timeoutMs: HOP_TIMEOUT_MS, signal }];
  return from.withClient(NodeService, (client) =>
    unary<LinkRates>(from.name, limits, (...rest) => client.probeLink(request, ...rest)),
  );
}
