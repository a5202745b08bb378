import { createPrivateKey, X509Certificate } from "node:crypto";
import { once } from "node:events";
import { promisify } from "node:util";
import { ServerCredentials } from "@grpc/grpc-js";
import { TitanError } from "../../core/errors.js";
import { createServer } from "../../proto/channel.js";
import type { LendRequest__Output as Keys } from "../../proto/generated/titan/v1/LendRequest.js";
import { joinHostPort } from "../../proto/host-port.js";
import {
  ExpertService,
  type ExpertServiceHandlers,
  NodeService,
  type NodeServiceHandlers,
  StoreService,
  type StoreServiceHandlers,
} from "../../proto/services.js";

export interface OwnServices {
  experts: { handlers: ExpertServiceHandlers; freeUnused(): Promise<void> };
  node: NodeServiceHandlers;
  store: StoreServiceHandlers;
}

/** A parser's own message may quote the key, so it is left out. */
function checkKeys({ authority, certificate, key }: Keys): void {
  try {
    new X509Certificate(authority);
    if (new X509Certificate(certificate).checkPrivateKey(createPrivateKey(key))) return;
  } catch {
    // Refused below.
  }
  throw new TitanError("invalid_input", "the launch's keys are not an authority, a certificate and its key in PEM");
}

/**
 * Serves a launch's leader until `signal` aborts, and then cuts its connections. The leader may measure the worker,
 * send it experts and use them. It cannot drain it, prune it, start a launch on it or offer it to another leader.
 */
export async function serveLeader(
  { experts, node, store }: OwnServices,
  host: string,
  { authority, certificate, key }: Keys,
  onListening: (port: number) => void,
  signal: AbortSignal,
): Promise<void> {
  checkKeys({ authority, certificate, key });
  const { Handshake, Statistics, Echo, ProbeDisk, ProbeCompute } = node;
  const { Want, Room, Put } = store;
  const server = createServer();
  server.addService(ExpertService.service, experts.handlers);
  server.addService(NodeService.service, { Handshake, Statistics, Echo, ProbeDisk, ProbeCompute });
  server.addService(StoreService.service, { Want, Room, Put });
  const pair = { private_key: Buffer.from(key), cert_chain: Buffer.from(certificate) };
  try {
    const credentials = ServerCredentials.createSsl(Buffer.from(authority), [pair], true);
    onListening(await promisify(server.bindAsync.bind(server))(joinHostPort(host, 0), credentials));
    if (!signal.aborted) await once(signal, "abort");
  } finally {
    server.forceShutdown();
  }
}
