import { spawn } from "node:child_process";
import { mkdirSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { homedir } from "node:os";
import { dirname, join } from "node:path";
import { pathToFileURL } from "node:url";
import { cliScript } from "../../../core/paths.js";
import { watchChild } from "../cli.js";
import { besideThis, tool, toolEnv } from "./tools.js";

/** The one account that can log in. It exists only inside the network, and has no sudo. */
export const ACCOUNT = { user: "lab", uid: 47411, password: "correct horse" };

const TSX = pathToFileURL(createRequire(import.meta.url).resolve("tsx")).href;

/** The folder that enter.sh lays over this machine's /etc and /run. */
export function writeMachineFiles({ dir, home }, passwordHash = "*") {
  const { user, uid } = ACCOUNT;
  const files = {
    passwd: [
      `root:x:0:0::${home}:/bin/sh`,
      "sshd:x:101:65534::/run/sshd:/usr/sbin/nologin",
      `${user}:x:${uid}:${uid}::${home}:/bin/sh`,
    ],
    shadow: ["root:*:19000::::::", `${user}:${passwordHash}:19000::::::`],
    group: ["root:x:0:", "tty:x:5:", `${user}:x:${uid}:`, "nogroup:x:65534:"],
    hosts: ["127.0.0.1 localhost"],
    "pam.d/sshd": ["auth", "account", "session"].map((step) => `${step} required pam_unix.so`),
  };
  for (const folder of [join(dir, "etc/pam.d"), join(dir, "run/sshd"), join(home, ".ssh")]) {
    mkdirSync(folder, { recursive: true, mode: 0o755 });
  }
  for (const [name, lines] of Object.entries(files)) writeFileSync(join(dir, "etc", name), `${lines.join("\n")}\n`);
}

/** One namespace with a name, an address and a home. What it starts runs as root, with the caller's PATH. */
export class Machine {
  constructor({ name, namespace, dir, home, address }) {
    Object.assign(this, { name, namespace, dir, home, address });
    this.titanHome = join(home, ".titan");
  }

  /** The command line that runs `command` here. No wrapper forks, so the child's pid is the command's. */
  wrap(command) {
    const enter = ["unshare", "--uts", "--mount", "sh", besideThis("enter.sh"), this.dir];
    return ["ip", "netns", "exec", this.namespace, ...enter, ...command.map(String)];
  }

  env() {
    const { SSH_AUTH_SOCK, TITAN_KEYS, ...inherited } = toolEnv();
    return {
      ...inherited,
      PATH: `${dirname(process.execPath)}:${inherited.PATH}`,
      XDG_CACHE_HOME: process.env.XDG_CACHE_HOME || join(homedir(), ".cache"),
      HOME: this.home,
      TITAN_HOME: this.titanHome,
      TITAN_LOG: "info",
    };
  }

  /** Returns `{child, output, done}`, like startTitan. */
  start(command, { env = {}, cwd = this.home, timeoutMs = 100_000 } = {}) {
    const [program, ...args] = this.wrap(command);
    const options = { cwd, env: { ...this.env(), ...env }, timeout: timeoutMs, killSignal: "SIGKILL" };
    return watchChild(spawn(program, args, options));
  }

  /** Runs a command to its end, and gives `{code, signal, stdout, stderr}`. */
  run(command, { input = "", ...options } = {}) {
    const { child, done } = this.start(command, options);
    child.stdin.end(input);
    return done;
  }

  startTitan(args, options) {
    return this.start([process.execPath, cliScript, ...args], options);
  }

  titan(args, options) {
    return this.run([process.execPath, cliScript, ...args], options);
  }

  /** Starts a TypeScript file here, for code that must dial from inside the network. */
  startScript(path, args = [], options = {}) {
    return this.start([process.execPath, "--import", TSX, path, ...args], options);
  }

  script(path, args = [], options = {}) {
    return this.run([process.execPath, "--import", TSX, path, ...args], options);
  }

  /** Every process on this machine. */
  async pids() {
    return (await tool("ip", "netns", "pids", this.namespace)).split("\n").filter(Boolean).map(Number);
  }

  async listensOn(port) {
    return (await tool("ss", "--net", this.namespace, "-Hltn", `sport = :${port}`)).trim() !== "";
  }

  /** The median round trip to an address, in milliseconds. Throws if nothing answers. */
  async ping(address, count = 21) {
    const output = await tool("ip", "netns", "exec", this.namespace, "ping", "-nc", count, "-i0.005", "-W0.5", address);
    const times = [...output.matchAll(/time=([\d.]+)/g)].map((match) => Number(match[1])).sort((a, b) => a - b);
    return times[times.length >> 1];
  }
}
