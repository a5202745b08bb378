import { createPrivateKey, X509Certificate } from "node:crypto";
import { readFileSync, statSync } from "node:fs";
import { join, resolve } from "node:path";
import { errnoOf, TitanError } from "../core/errors.js";
import { expandHome, titanHome } from "../core/paths.js";
import { decodeText } from "../core/text-file.js";
import { KiB } from "../core/units.js";

export const KEY_FILE_VERSION = 1;

/** A real key file is about 2 kB. */
const MAX_KEY_FILE_BYTES = 64 * KiB;

/** The authority signs, a coordinator dials, and a worker answers. A peer is a worker that dials another. */
export type KeyRole = "authority" | "coordinator" | "worker" | "peer";

/** In PEM. */
export interface KeyPair {
  certificate: string;
  key: string;
}

/** All that one role needs, in one file so that it is written and replaced whole. */
export interface KeyFile extends KeyPair {
  version: number;
  role: KeyRole;
  authority: string;
  /** In the file of a worker on another machine, unless release 0.1.0 issued it. */
  peer?: KeyPair;
}

/** `TITAN_KEYS`, else `keys` in Titan's state folder. */
export function keysDir(): string {
  return process.env.TITAN_KEYS ? resolve(expandHome(process.env.TITAN_KEYS)) : titanHome("keys");
}

export function keyPath(role: KeyRole): string {
  return join(keysDir(), `${role}.json`);
}

export const formatKeyFile = (keys: KeyFile): string => `${JSON.stringify(keys, null, 2)}\n`;

/** Names a cluster in public: the start of its authority's SHA-256 fingerprint. */
export function clusterId(keys: KeyFile): string {
  return new X509Certificate(keys.authority).fingerprint256.replaceAll(":", "").slice(0, 16).toLowerCase();
}

function isSound({ certificate, key }: KeyPair, signer: string): boolean {
  const parsed = new X509Certificate(certificate);
  return parsed.verify(new X509Certificate(signer).publicKey) && parsed.checkPrivateKey(createPrivateKey(key));
}

/** A parser's own message may quote the key, so a fault gives only undefined. */
function parse(path: string): KeyFile | undefined {
  const bytes = readFileSync(path);
  try {
    const keys = JSON.parse(decodeText(bytes)) as KeyFile;
    if (keys.version > KEY_FILE_VERSION) return keys;
    const sound = isSound(keys, keys.role === "peer" ? keys.certificate : keys.authority);
    const peerSound = !keys.peer || isSound(keys.peer, keys.peer.certificate);
    return keys.version === KEY_FILE_VERSION && sound && peerSound ? keys : undefined;
  } catch {
    return undefined;
  }
}

/** Undefined only when the file is absent: damaged keys must never pass for none, which would mean plaintext. */
export function readKeyFile(role: KeyRole, path: string = keyPath(role)): KeyFile | undefined {
  let plausible: boolean;
  try {
    const info = statSync(path);
    plausible = info.isFile() && info.size <= MAX_KEY_FILE_BYTES;
  } catch (error) {
    if (errnoOf(error) === "ENOENT") return undefined;
    throw error;
  }
  const keys = plausible ? parse(path) : undefined;
  if (keys && keys.version > KEY_FILE_VERSION) {
    throw new TitanError("incompatible", `${path} was written by a newer Titan`, { hint: "Upgrade Titan here." });
  }
  if (keys?.role === role) return keys;
  const hints: Record<KeyRole, string> = {
    authority: "Restore it, or move the keys' folder away and run `titan init` and `titan up` for new keys.",
    coordinator: "Delete it and run `titan init`.",
    peer: "Delete it, and run `titan init` and `titan up`.",
    worker: "On the coordinator, run `titan up`, or `titan init --join-file FILE` for a worker started by hand.",
  };
  throw new TitanError("invalid_input", `${path} is damaged, or is not a Titan ${role}'s key file`, {
    hint: hints[role],
  });
}

/** What this machine's workers show to others. Where `titan init` ran, that has a file of its own. */
export function peerKeysOf(worker: KeyFile): KeyPair | undefined {
  if (worker.peer) return worker.peer;
  const own = readKeyFile("peer");
  return own?.authority === worker.authority ? own : undefined;
}
