import { TitanError } from "../../core/errors.js";
import { PEER_KEYS_HINT } from "../../proto/credentials.js";
import type { Peer } from "../../proto/generated/titan/v1/Peer.js";
import { isLoopback } from "../../proto/host-port.js";
import { lanAddresses } from "./addresses.js";
import type { WorkerHandle } from "./worker-handle.js";

/** Throws unless the keys of all these workers let them dial each other. */
export function checkPeerKeys(...workers: WorkerHandle[]): void {
  const old = workers.find(({ hello }) => !hello.acceptsPeers);
  if (!old) return;
  const message = `worker ${old.name} has the keys of an earlier release`;
  throw new TitanError("permission_denied", message, { hint: old.local ? "Run `titan init`." : PEER_KEYS_HINT });
}

/** Where `from` may find `to`. An address on this machine's loopback means nothing on another. */
export function peerOf(from: WorkerHandle, to: WorkerHandle): Peer {
  const known = isLoopback(to.address) && !isLoopback(from.address) ? [] : [to.address];
  const addresses = [...new Set([...known, ...lanAddresses(to.hello)])];
  return { name: to.name, instanceId: to.hello.instanceId, addresses };
}
