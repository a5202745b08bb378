import { appendFileSync, existsSync, mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { ACCOUNT, writeMachineFiles } from "./machine.js";
import { SYSTEM_FOLDERS, tool } from "./tools.js";

/** A bare host has no Node, and a test must never reach the real machine's services. */
const HIDDEN = /^(node|nodejs|npm|npx|corepack|sudo|systemctl|loginctl|systemd-.*|crontab)$/;

async function generateKey(path) {
  await tool("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "test", "-f", path);
  return readFileSync(`${path}.pub`, "utf8").split(" ").slice(0, 2).join(" ");
}

/** Fills the folder that is the whole PATH of an ssh session. */
export function linkBareTools(bin) {
  mkdirSync(bin);
  const linked = new Set();
  for (const folder of SYSTEM_FOLDERS.filter(existsSync)) {
    for (const name of readdirSync(folder).filter((name) => !HIDDEN.test(name) && !linked.has(name))) {
      symlinkSync(join(folder, name), join(bin, name));
      linked.add(name);
    }
  }
}

/** Gives the client an identity, and each host's name as an alias. Returns the public key. */
export function prepareClient(client, hosts) {
  writeMachineFiles(client);
  const aliases = hosts.map((host) => `Host ${host.name}\n  HostName ${host.address}\n`);
  writeFileSync(join(client.home, ".ssh/config"), `${aliases.join("")}Host *\n  User ${ACCOUNT.user}\n`);
  return generateKey(join(client.home, ".ssh/id_ed25519"));
}

export function trustHost(client, host) {
  appendFileSync(join(client.home, ".ssh/known_hosts"), `${host.address} ${host.hostKey}\n`);
}

/** Like a new Mac, a host that takes passwords would take a key too, but has none yet. Returns its host key. */
export async function prepareSshd(host, { bin, clientKey }) {
  const takesKey = host.login === "key";
  writeMachineFiles(host, takesKey ? "*" : (await tool("openssl", "passwd", "-6", ACCOUNT.password)).trim());
  if (takesKey) writeFileSync(join(host.home, ".ssh/authorized_keys"), `${clientKey}\n`, { mode: 0o600 });
  await tool("chown", "-R", `${ACCOUNT.uid}:${ACCOUNT.uid}`, host.home);
  const only = (login) => (host.login === login ? "yes" : "no");
  const settings = [
    `HostKey "${join(host.dir, "host_key")}"`,
    "PidFile none",
    "PermitRootLogin no",
    "MaxStartups 100",
    `PasswordAuthentication ${only("password")}`,
    `KbdInteractiveAuthentication ${only("keyboard-interactive")}`,
    `UsePAM ${only("keyboard-interactive")}`,
    `SetEnv "PATH=${bin}"`,
    "Subsystem sftp internal-sftp",
  ];
  writeFileSync(join(host.dir, "sshd_config"), `${settings.join("\n")}\n`);
  return generateKey(join(host.dir, "host_key"));
}
