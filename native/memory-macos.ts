import { execFileSync } from "node:child_process";
import { freemem } from "node:os";

/** Free, purgeable and file-backed pages (speculative ones among them), from the output of `vm_stat`. */
export function parseVmStat(text: string): number | undefined {
  const pages = (label: string): number => Number(new RegExp(`^${label}:\\s+(\\d+)`, "m").exec(text)?.[1]);
  const pageBytes = Number(/page size of (\d+) bytes/.exec(text)?.[1]);
  const bytes = (pages("Pages free") + pages("Pages purgeable") + pages("File-backed pages")) * pageBytes;
  return Number.isFinite(bytes) ? bytes : undefined;
}

/** macOS fills idle memory with cached files, so its count of free pages alone says little. */
export function availableBytesOnMacos(): number {
  try {
    return parseVmStat(execFileSync("/usr/bin/vm_stat", { encoding: "utf8", timeout: 2000 })) ?? freemem();
  } catch {
    return freemem();
  }
}
