import { X509Certificate } from "node:crypto";
import { ServerInterceptingCall, type ServerInterceptor } from "@grpc/grpc-js";
import { TitanError } from "../../core/errors.js";
import { toStatus } from "../../proto/calls.js";
import { readKeyFile } from "../../proto/key-files.js";
import { NodeService, PeerService } from "../../proto/services.js";

const OPEN_TO_PEERS = [NodeService.service.Echo, ...Object.values(PeerService.service)].map(({ path }) => path);

/** TLS admits coordinators and peers alike. This keeps all but the peers' calls for those whom the authority signed. */
export function guardFromPeers(): ServerInterceptor {
  const keys = readKeyFile("worker");
  const authority = keys && new X509Certificate(keys.authority).publicKey;
  return ({ path }, call) => {
    const shown = call.getAuthContext().sslPeerCertificate?.raw;
    const allowed =
      !authority || OPEN_TO_PEERS.includes(path) || (shown && new X509Certificate(shown).verify(authority));
    // Unwrapped, a call's messages pay nothing for the guard.
    if (allowed) return call as ServerInterceptingCall;
    const refusal = toStatus(new TitanError("permission_denied", "only a coordinator may make this call"));
    return new ServerInterceptingCall(call, { start: () => call.sendStatus(refusal) });
  };
}
