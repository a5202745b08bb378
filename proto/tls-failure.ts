import { connect } from "node:tls";
import { errnoOf, TitanError } from "../core/errors.js";
import { WORKER_TLS_NAME } from "./credentials.js";
import { hostOf, portOf } from "./host-port.js";
import { keysDir, readKeyFile } from "./key-files.js";

const PROBE_TIMEOUT_MS = 2000;

/** What OpenSSL says when the answer to its greeting is not TLS. */
const NOT_TLS = /^ERR_SSL_(WRONG_VERSION_NUMBER|PACKET_LENGTH_TOO_LONG|RECORD_LAYER_FAILURE)$/;

type Peer = "ours" | "foreign" | "plaintext" | "unknown";

/** Looks at the peer's certificate and hangs up, showing none of its own and sending no data. */
function classify(address: string, authority: string | undefined): Promise<Peer> {
  const target = { host: hostOf(address), port: portOf(address), servername: WORKER_TLS_NAME };
  const socket = connect({ ...target, ca: authority ?? [], ALPNProtocols: ["h2"], rejectUnauthorized: false });
  return new Promise<Peer>((resolve) => {
    socket.setTimeout(PROBE_TIMEOUT_MS, () => resolve("unknown"));
    socket.on("secureConnect", () => resolve(socket.authorized ? "ours" : "foreign"));
    socket.on("error", (error) => resolve(NOT_TLS.test(errnoOf(error) ?? "") ? "plaintext" : "unknown"));
  }).finally(() => socket.destroy());
}

/** gRPC reports any TLS fault as a lost connection. After one, this says whether keys were the cause. */
export async function explainTlsFailure(name: string, address: string): Promise<TitanError | undefined> {
  const authority = readKeyFile("coordinator")?.authority;
  const peer = await classify(address, authority);
  const refusal = (problem: string, hint: string): TitanError =>
    new TitanError("permission_denied", `worker ${name} at ${address} ${problem}`, { hint });
  const giveKeys = "Run `titan up`, or start it with `--join FILE` and a file from `titan init --join-file FILE`.";
  if (peer === "foreign" && authority) return refusal("has another cluster's keys", giveKeys);
  if (peer === "plaintext" && authority) {
    return refusal(
      "answers without TLS: it was started without keys, or is not a Titan worker",
      `Check the port. Restart a worker that was started here before \`titan init\`. Elsewhere: ${giveKeys}`,
    );
  }
  if (peer === "foreign") {
    return refusal(
      `asks for its cluster's keys, and ${keysDir()} has no coordinator's`,
      "Run this where `titan init` ran, or set TITAN_KEYS to that cluster's keys folder.",
    );
  }
  return undefined;
}
