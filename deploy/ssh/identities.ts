import { existsSync, readFileSync } from "node:fs";
import ssh2, { type BaseAgent, type ParsedKey } from "ssh2";
import type { SshHost } from "../../coordinator/cluster/ssh-config.js";
import type { Dialog } from "./dialog.js";
import { ownKeyPath } from "./own-key.js";

const PASSPHRASE_TRIES = 3;

export interface Identities {
  /** Private keys that are ready to use. */
  usable: ParsedKey[];
  /** Files that need a passphrase. */
  locked: string[];
  agent: BaseAgent | undefined;
}

const parseFile = (path: string, passphrase?: string): ParsedKey | Error =>
  ssh2.utils.parseKey(readFileSync(path), passphrase);

const isKey = (key: ParsedKey | Error): key is ParsedKey => !(key instanceof Error);

/** Servers allow few attempts, so the agent offers only the keys that `wanted` picks. */
function filteredAgent(socket: string, wanted: (key: ParsedKey) => boolean): BaseAgent {
  const agent = new ssh2.OpenSSHAgent(socket);
  const list = agent.getIdentities.bind(agent);
  agent.getIdentities = (done) => list((error, keys) => done(error, (keys as ParsedKey[] | undefined)?.filter(wanted)));
  return agent;
}

export function identitiesFor(host: SshHost): Identities {
  const files = [...host.identityFiles, ownKeyPath()]
    .filter(existsSync)
    .map((path) => ({ path, key: parseFile(path) }));
  const usable = files.flatMap(({ key }) => (isKey(key) && key.isPrivateKey() ? [key] : []));
  const locked = files.filter(({ key }) => !isKey(key) && /passphrase/i.test(key.message)).map(({ path }) => path);
  const publicFiles = host.identityFiles.map((path) => path.replace(/(\.pub)?$/, ".pub")).filter(existsSync);
  const named = publicFiles.map((path) => parseFile(path)).filter(isKey);
  const among = (keys: ParsedKey[], key: ParsedKey): boolean =>
    keys.some((other) => other.getPublicSSH().equals(key.getPublicSSH()));
  const wanted = (key: ParsedKey): boolean => !among(usable, key) && (!host.identitiesOnly || among(named, key));
  return { usable, locked, agent: host.agentSocket ? filteredAgent(host.agentSocket, wanted) : undefined };
}

/** Asks for a key's passphrase, once for all hosts. */
export function unlockKey(path: string, dialog: Dialog): Promise<ParsedKey | undefined> {
  return dialog.once(path, async (terminal) => {
    for (let tries = 0; tries < PASSPHRASE_TRIES; tries++) {
      const passphrase = await terminal.ask(`Passphrase for ${path} (Enter skips this key): `, { secret: true });
      if (!passphrase) break;
      const key = parseFile(path, passphrase);
      if (isKey(key)) return key;
    }
    return undefined;
  });
}
