import { execFileSync } from "node:child_process";
import { freemem } from "node:os";
import { GiB } from "../core/units.js";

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

/** What Metal may hold on a Mac that cannot be asked. These are macOS 15's defaults; later versions allow a little more. */
export function defaultGpuLimitBytes(memoryBytes: number): number {
  return Math.floor(memoryBytes * (memoryBytes > 32 * GiB ? 3 / 4 : 2 / 3));
}
