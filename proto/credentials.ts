import "./abandoned-dials.js";
import { existsSync } from "node:fs";
import { ChannelCredentials, type ChannelOptions, ServerCredentials } from "@grpc/grpc-js";
import { TitanError } from "../core/errors.js";
import { isLoopback } from "./host-port.js";
import { keyPath, keysDir, readKeyFile } from "./key-files.js";

/** Every worker's certificate carries this name in place of an address, which may change. */
export const WORKER_TLS_NAME = "worker.titan.invalid";

/** Spread these into the options of every channel. They do nothing in plaintext. */
export const CREDENTIAL_OPTIONS: ChannelOptions = { "grpc.ssl_target_name_override": WORKER_TLS_NAME };

/** Mutual TLS when this machine has a coordinator's keys. Without them: plaintext, and only to loopback. */
export function clientCredentials(address: string): ChannelCredentials {
  const keys = readKeyFile("coordinator");
  if (keys) {
    const { authority, key, certificate } = keys;
    return ChannelCredentials.createSsl(Buffer.from(authority), Buffer.from(key), Buffer.from(certificate));
  }
  if (isLoopback(address)) return ChannelCredentials.createInsecure();
  throw new TitanError("permission_denied", `cannot dial ${address}: ${keysDir()} has no coordinator's keys`, {
    hint: "Run `titan init` to make the cluster's keys, then `titan up`.",
  });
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
    return ServerCredentials.createSsl(Buffer.from(keys.authority), [pair], true);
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
