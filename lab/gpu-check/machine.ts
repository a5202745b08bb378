import { spawnSync } from "node:child_process";
import { cpus, homedir, hostname, release, totalmem, userInfo } from "node:os";
import { packageRoot, titanHome } from "../../core/paths.js";

export interface Machine {
  os: string;
  /** Of macOS, or of Linux's kernel. */
  os_version: string;
  arch: string;
  /** Such as Mac14,6. Only a Mac has one. */
  model: string | null;
  processor: string | null;
  cores: number;
  memory_bytes: number;
}

function askMac(command: string, ...args: string[]): string | null {
  if (process.platform !== "darwin") return null;
  return spawnSync(command, args, { encoding: "utf8", timeout: 10_000 }).stdout?.trim() || null;
}

/** What kind of machine this is, and nothing about whose. */
export function describeMachine(): Machine {
  return {
    os: process.platform,
    os_version: askMac("/usr/bin/sw_vers", "-productVersion") ?? release(),
    arch: process.arch,
    model: askMac("/usr/sbin/sysctl", "-n", "hw.model"),
    processor: cpus()[0]?.model ?? null,
    cores: cpus().length,
    memory_bytes: totalmem(),
  };
}

function accountName(): string {
  try {
    return userInfo().username;
  } catch {
    return "";
  }
}

/** Takes this machine's folders, its name and the user's out of a message. The longest go first. */
export function anonymise(text: string): string {
  const names: [string, string][] = [
    [titanHome(), "TITAN_HOME"],
    [packageRoot, "TITAN"],
    [homedir(), "~"],
    [hostname(), "HOST"],
    [hostname().split(".")[0] ?? "", "HOST"],
    [accountName(), "USER"],
  ];
  return names
    .filter(([name]) => name.length > 1)
    .sort(([a], [b]) => b.length - a.length)
    .reduce((result, [name, standIn]) => {
      const literal = name.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
      const pattern = name.startsWith("/") ? literal : `(?<![\\p{L}\\d])${literal}(?![\\p{L}\\d])`;
      return result.replace(new RegExp(pattern, "gu"), standIn);
    }, text);
}
