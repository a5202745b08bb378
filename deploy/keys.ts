import { createHash, randomBytes } from "node:crypto";
import { chmod, link, mkdir, rm } from "node:fs/promises";
import { dirname, join } from "node:path";
import { writeFileAtomic } from "../core/atomic-file.js";
import { errnoOf, TitanError } from "../core/errors.js";
import {
  clusterId,
  formatKeyFile,
  type KeyFile,
  type KeyRole,
  keyPath,
  keysDir,
  readKeyFile,
} from "../proto/key-files.js";
import { createAuthority, createPeerKeys, type IssuedRole, issueCertificate } from "./keys-certificates.js";

/** File name to content. Write each with mode 0600 into the other machine's TITAN_HOME/keys, of mode 0700. */
export type KeyFiles = Record<string, string>;

/** Returns the keys at `path`, made if absent. Of two processes that race, both get the winner's. */
async function keepOrCreate(role: KeyRole, path: string, create: () => Promise<KeyFile>): Promise<KeyFile> {
  const existing = readKeyFile(role, path);
  if (existing) return existing;
  const keys = await create();
  await mkdir(dirname(path), { recursive: true });
  await chmod(dirname(path), 0o700);
  const draft = `${path}.${randomBytes(4).toString("hex")}.new`;
  await writeFileAtomic(draft, formatKeyFile(keys), { mode: 0o600 });
  try {
    // Unlike a rename, a link never replaces a file.
    await link(draft, path);
  } catch (error) {
    if (errnoOf(error) !== "EEXIST") throw error;
  } finally {
    await rm(draft, { force: true });
  }
  return readKeyFile(role, path) ?? keys;
}

/** Makes whichever of this machine's keys are missing: the authority, a coordinator's, a worker's and the peers'. */
export async function ensureClusterKeys(): Promise<{ clusterId: string; created: boolean }> {
  const created = !readKeyFile("authority");
  if (created && (readKeyFile("coordinator") || readKeyFile("worker"))) {
    throw new TitanError("invalid_input", `${keysDir()} has the keys of a cluster that was made on another machine`, {
      hint: "Run this where `titan init` first ran, or set TITAN_HOME to another folder for a second cluster.",
    });
  }
  const authority = await keepOrCreate("authority", keyPath("authority"), createAuthority);
  for (const role of ["coordinator", "worker", "peer"] as const)
    await issueOnce(authority, role, "local", keyPath(role));
  return { clusterId: clusterId(authority), created };
}

async function issueOnce(authority: KeyFile, role: IssuedRole | "peer", name: string, path: string): Promise<KeyFile> {
  const keys = await keepOrCreate(role, path, () =>
    role === "peer" ? createPeerKeys(authority) : issueCertificate(authority, role, name),
  );
  if (keys.authority === authority.certificate) return keys;
  throw new TitanError("incompatible", `${path} belongs to another cluster than ${keyPath("authority")}`, {
    hint: `Delete ${path} and run the command again.`,
  });
}

/** What was issued is kept, so that one name always gets the same bytes and a repeated `up` changes nothing. */
async function issue(role: IssuedRole, name: string): Promise<string> {
  const authority = readKeyFile("authority");
  if (!authority) {
    throw new TitanError("not_found", `${keysDir()} has no cluster authority`, { hint: "Run `titan init` first." });
  }
  const file = `${role}-${createHash("sha256").update(name).digest("hex").slice(0, 16)}.json`;
  const keys = await issueOnce(authority, role, name, join(keysDir(), "issued", file));
  if (role === "coordinator") return formatKeyFile(keys);
  const { certificate, key } = await issueOnce(authority, "peer", name, keyPath("peer"));
  return formatKeyFile({ ...keys, peer: { certificate, key } });
}

/** What a worker needs. It can answer this cluster's coordinators, and hand over to its other workers. */
export async function issueWorkerKeys(name: string): Promise<{ "worker.json": string }> {
  return { "worker.json": await issue("worker", name) };
}

/** What a coordinator on another machine needs, for its local workers too. It cannot issue keys. */
export async function issueCoordinatorKeys(name: string): Promise<KeyFiles> {
  return { "coordinator.json": await issue("coordinator", name), ...(await issueWorkerKeys(name)) };
}
