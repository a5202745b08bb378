import { spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { findTool } from "./tools.js";

const PACKAGE_OF = {
  ip: "iproute2",
  sshd: "openssh-server",
  "ssh-keygen": "openssh-client",
  ping: "iputils-ping",
  unshare: "util-linux",
  openssl: "openssl",
  script: "bsdutils",
  cc: "gcc",
};

/** Why this machine cannot make a test network, or undefined if it can. */
export function networkUnavailable() {
  if (process.platform !== "linux") return "the test network needs Linux";
  if (process.env.TITAN_SANITIZE) return "the test network needs system tools that fail under a preloaded sanitizer";
  if (process.getuid() !== 0) return "the test network needs root";
  const missing = Object.entries(PACKAGE_OF).flatMap(([name, from]) => (findTool(name) ? [] : [from]));
  if (missing.length > 0) return `the test network needs these packages: ${missing.join(" ")}`;
  if (!existsSync("/dev/net/tun")) return "the test network needs /dev/net/tun";
  const trial = spawnSync(findTool("unshare"), ["--net", "--mount", "--uts", "true"], { timeout: 30_000 });
  return trial.status === 0 ? undefined : "the test network needs the right to make namespaces";
}

/** For `describe.skipIf(skipWithoutNetwork())`. Prints the reason. */
export function skipWithoutNetwork() {
  const reason = networkUnavailable();
  if (reason) process.stderr.write(`skipped: ${reason}\n`);
  return Boolean(reason);
}
