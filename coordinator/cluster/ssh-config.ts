import { spawnSync } from "node:child_process";
import { homedir, userInfo } from "node:os";
import { dirname, join } from "node:path";
import { expandHome } from "../../core/paths.js";
import { type ConfigLine, configError, includedFiles, readConfigLines } from "./ssh-config-files.js";
import { matchesPatterns } from "./ssh-pattern.js";

const MATCH_EXEC_TIMEOUT_MS = 10_000;
const DEFAULT_CONNECT_TIMEOUT_S = 15;
const DEFAULT_IDENTITIES = ["~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa"];

/** What `ssh HOST` would use. Paths are absolute. */
export interface SshHost {
  /** The name as the user wrote it. */
  alias: string;
  /** The name or address to dial. */
  hostName: string;
  user: string;
  port: number;
  identityFiles: string[];
  identitiesOnly: boolean;
  agentSocket: string | undefined;
  /** A newly accepted key goes into the first. */
  knownHostsFiles: string[];
  hostKeyAlias: string | undefined;
  unknownHostKeys: "ask" | "accept" | "refuse";
  hashKnownHosts: boolean;
  connectTimeoutMs: number;
  /** Hosts to pass through, nearest first, each `[user@]host[:port]`. */
  proxyJump: string[];
  proxyCommand: string | undefined;
}

/** These win over the config, as ssh's own command line does. */
export interface SshOverrides {
  user?: string | undefined;
  port?: number | undefined;
}

/** Applies the config's lines to one host. As in ssh, the first value found for an option holds. */
class HostSettings {
  readonly lines = new Map<string, ConfigLine>();
  readonly identityFiles: string[] = [];
  readonly alias: string;
  readonly #overrides: SshOverrides;

  constructor(alias: string, overrides: SshOverrides) {
    this.alias = alias;
    this.#overrides = overrides;
  }

  value(keyword: string): string | undefined {
    return this.lines.get(keyword)?.values[0];
  }

  isYes(keyword: string): boolean {
    return /^(yes|true)$/i.test(this.value(keyword) ?? "");
  }

  integer(keyword: string, max: number): number | undefined {
    const line = this.lines.get(keyword);
    if (!line) return undefined;
    const value = Number.parseInt(line.values[0] ?? "", 10);
    if (value >= 0 && value <= max) return value;
    throw configError(line.place, `"${line.values[0]}" is not a number up to ${max}`);
  }

  get hostName(): string {
    return this.value("hostname")?.replaceAll("%h", () => this.alias) ?? this.alias;
  }

  get user(): string {
    return this.#overrides.user ?? this.value("user") ?? userInfo().username;
  }

  get port(): number {
    return this.#overrides.port ?? (this.integer("port", 65535) || 22);
  }

  expand(text: string): string {
    const [h, n, p, r] = [this.hostName, this.alias, String(this.port), this.user];
    const tokens: Record<string, string> = { "%": "%", d: homedir(), u: userInfo().username, h, n, p, r };
    return expandHome(text)
      .replace(/%(.)/g, (token, letter: string) => tokens[letter] ?? token)
      .replace(/\$\{(\w+)\}/g, (token, name: string) => process.env[name] ?? token);
  }

  read(path: string, baseDir = dirname(path), depth = 0): void {
    let active = true;
    for (const line of readConfigLines(path)) {
      const { keyword, values, place } = line;
      if (keyword === "host")
        active = matchesPatterns(values, this.alias) || matchesPatterns(values, this.alias.toLowerCase());
      else if (keyword === "match") active = this.#matches(values);
      else if (!active) continue;
      else if (keyword === "identityfile") this.identityFiles.push(...values);
      else if (keyword === "include") {
        const files = values.flatMap((pattern) => includedFiles(this.expand(pattern), baseDir, depth, place));
        for (const file of files) this.read(file, baseDir, depth + 1);
      } else if (!this.lines.has(keyword)) this.lines.set(keyword, line);
    }
  }

  #matches([word, ...rest]: string[]): boolean {
    if (word === undefined) return true;
    const criterion = word.toLowerCase().replace(/^!/, "");
    const bare = ["all", "final", "canonical"].includes(criterion);
    const holds = bare ? criterion !== "canonical" : this.#holds(criterion, rest.shift() ?? "");
    return holds !== word.startsWith("!") && this.#matches(rest);
  }

  #holds(criterion: string, argument: string): boolean {
    if (criterion === "exec") {
      const options = { shell: true, stdio: "ignore", timeout: MATCH_EXEC_TIMEOUT_MS } as const;
      return spawnSync(this.expand(argument), options).status === 0;
    }
    const { hostName: host, alias: originalhost, user } = this;
    const subjects: Record<string, string> = { host, originalhost, user, localuser: userInfo().username };
    return Object.hasOwn(subjects, criterion) && matchesPatterns(argument.split(","), subjects[criterion] ?? "");
  }
}

function agentSocket(settings: HostSettings): string | undefined {
  const value = settings.value("identityagent") ?? "SSH_AUTH_SOCK";
  const variable = /^(?:\$(\w+)|(SSH_AUTH_SOCK))$/.exec(value);
  if (variable) return process.env[variable[1] ?? variable[2] ?? ""] || undefined;
  return value.toLowerCase() === "none" ? undefined : settings.expand(value);
}

function unknownHostKeys(settings: HostSettings): SshHost["unknownHostKeys"] {
  if (settings.isYes("stricthostkeychecking")) return "refuse";
  return /^(accept-new|no|off|false)$/i.test(settings.value("stricthostkeychecking") ?? "") ? "accept" : "ask";
}

/** Resolves a name, an address or an alias through ~/.ssh/config and the system's ssh_config. */
export function resolveSshHost(
  alias: string,
  overrides: SshOverrides = {},
  configFiles: string[] = [join(homedir(), ".ssh", "config"), "/etc/ssh/ssh_config"],
): SshHost {
  const settings = new HostSettings(alias, overrides);
  for (const file of configFiles) settings.read(file);
  const paths = (values: string[]): string[] =>
    values.filter((value) => value.toLowerCase() !== "none").map((value) => settings.expand(value));
  const proxyKeyword = [...settings.lines.keys()].find((keyword) => keyword.startsWith("proxy"));
  const proxy = settings.value(proxyKeyword ?? "")?.replace(/^none$/i, "");
  return {
    alias,
    hostName: settings.hostName,
    user: settings.user,
    port: settings.port,
    identityFiles: paths(settings.identityFiles.length > 0 ? settings.identityFiles : DEFAULT_IDENTITIES),
    identitiesOnly: settings.isYes("identitiesonly"),
    agentSocket: agentSocket(settings),
    knownHostsFiles: paths([
      ...(settings.lines.get("userknownhostsfile")?.values ?? ["~/.ssh/known_hosts", "~/.ssh/known_hosts2"]),
      ...(settings.lines.get("globalknownhostsfile")?.values ?? ["/etc/ssh/ssh_known_hosts"]),
    ]),
    hostKeyAlias: settings.value("hostkeyalias"),
    unknownHostKeys: unknownHostKeys(settings),
    hashKnownHosts: settings.isYes("hashknownhosts"),
    connectTimeoutMs: (settings.integer("connecttimeout", 86_400) || DEFAULT_CONNECT_TIMEOUT_S) * 1000,
    proxyJump: proxy && proxyKeyword === "proxyjump" ? settings.expand(proxy).split(",") : [],
    proxyCommand: proxy && proxyKeyword === "proxycommand" ? settings.expand(proxy) : undefined,
  };
}
