import "./abandoned-dials.js";
import { existsSync } from "node:fs";
import { ChannelCredentials, type ChannelOptions, ServerCredentials } from "@grpc/grpc-js";
import { TitanError } from "../core/errors.js";
import { isLoopback } from "./host-port.js";
import { type KeyPair, keyPath, keysDir, peerKeysOf, readKeyFile } from "./key-files.js";

/** Every worker's certificate carries this name in place of an address, which may change. */
export const WORKER_TLS_NAME = "worker.titan.invalid";

/** Spread these into the options of every channel. They do nothing in plaintext. */
export const CREDENTIAL_OPTIONS: ChannelOptions = { "grpc.ssl_target_name_override": WORKER_TLS_NAME };

const showing = (authority: string, { key, certificate }: KeyPair): ChannelCredentials =>
  ChannelCredentials.createSsl(Buffer.from(authority), Buffer.from(key), Buffer.from(certificate));

/** Mutual TLS when this machine has a coordinator's keys. Without them: plaintext, and only to loopback. */
export function clientCredentials(address: string): ChannelCredentials {
  const keys = readKeyFile("coordinator");
  if (keys) return showing(keys.authority, keys);
  if (isLoopback(address)) return ChannelCredentials.createInsecure();
  throw new TitanError("permission_denied", `cannot dial ${address}: ${keysDir()} has no coordinator's keys`, {
    hint: "Run `titan init` to make the cluster's keys, then `titan up`.",
  });
}

export const PEER_KEYS_HINT =
  "Run `titan up`. Give a worker that was started by hand a new file from `titan init --join-file FILE`.";

/** False for a worker with the keys of release 0.1.0, which can neither dial another nor be dialled by one. */
export function acceptsPeers(): boolean {
  const keys = readKeyFile("worker");
  return !keys || peerKeysOf(keys) !== undefined;
}

/** For a worker that dials another. Without keys: plaintext, and only to loopback. */
export function peerCredentials(address: string): ChannelCredentials {
  const keys = readKeyFile("worker");
  const peer = keys && peerKeysOf(keys);
  if (keys && peer) return showing(keys.authority, peer);
  if (!keys && isLoopback(address)) return ChannelCredentials.createInsecure();
  throw new TitanError("permission_denied", "it has no keys for dialling other workers", { hint: PEER_KEYS_HINT });
}

/** Whether a worker started here serves mutual TLS, and so may listen beyond loopback. */
export function hasWorkerKeys(): boolean {
  return existsSync(keyPath("worker"));
}

/** Mutual TLS when this machine has a worker's keys. Without them: plaintext, and only if `host` is loopback. */
export function serverCredentials(host: string): ServerCredentials {
  const keys = readKeyFile("worker");
  if (keys) {
    const pair = { private_key: Buffer.from(keys.key), cert_chain: Buffer.from(keys.certificate) };
    const trusted = [keys.authority, peerKeysOf(keys)?.certificate ?? ""].join("\n");
    return ServerCredentials.createSsl(Buffer.from(trusted), [pair], true);
  }
  if (isLoopback(host)) return ServerCredentials.createInsecure();
  throw new TitanError("permission_denied", `cannot listen on ${host}: ${keysDir()} has no worker's keys`, {
    hint: "On the coordinator, run `titan init`. For a worker on another machine, run `titan init --join-file FILE` there, bring the file here, and add `--join FILE`.",
  });
}

/** The environment that lets a child worker with a home of its own answer this process. */
export function localWorkerEnv(): { TITAN_KEYS: string } {
  return { TITAN_KEYS: existsSync(keyPath("coordinator")) ? keysDir() : "" };
}
