import { readFileSync } from "node:fs";
import { freemem, totalmem } from "node:os";
import { GiB, MiB } from "../core/units.js";
import { addon, type Device } from "./addon.js";
import type { CacheStatus } from "./expert-cache.js";

export interface SystemMemory {
  totalBytes: number;
  /** What can be taken without swapping or compressing: free memory and caches. */
  availableBytes: number;
}

/** What is left of a container's limit. Its page cache counts as free, as it does outside. */
function cgroupRoomBytes(limitBytes: number): number {
  for (const file of ["/sys/fs/cgroup/memory.stat", "/sys/fs/cgroup/memory/memory.stat"]) {
    try {
      return limitBytes - Number(/^(?:anon|total_rss) (\d+)$/m.exec(readFileSync(file, "utf8"))?.[1] ?? 0);
    } catch {
      // Each version of cgroups has only one of the two files.
    }
  }
  return limitBytes;
}

export function systemMemory(): SystemMemory {
  if (process.platform === "darwin") return { totalBytes: totalmem(), availableBytes: addon().availableBytesOnMacos() };
  const totalBytes = Math.min(totalmem(), process.constrainedMemory() || Number.POSITIVE_INFINITY);
  const roomBytes = totalBytes < totalmem() ? cgroupRoomBytes(totalBytes) : totalBytes;
  return { totalBytes, availableBytes: Math.max(0, Math.min(freemem(), roomBytes)) };
}

/**
 * What `auto` leaves free: a tenth of the memory (1 to 4 GiB), and at most half of what is available.
 * A cache that the system has to compress is far slower than a smaller one.
 */
export function headroomBytes({ totalBytes, availableBytes }: SystemMemory): number {
  return Math.min(Math.max(GiB, totalBytes / 10), 4 * GiB, availableBytes / 2);
}

/** What a slot cache takes now. The CPU's slots take memory as they are filled, and a GPU's as they are made. */
export function occupiedBytes({ backend, arenaBytes, counters }: CacheStatus): number {
  return backend === "cpu" ? counters.residentBytes : arenaBytes;
}

/** What a GPU needs beside the weights, for its graphs. */
const gpuHeadroomBytes = (device: Device): number => Math.max(256 * MiB, device.totalBytes / 20);

/** The most that any budget may be. Metal grants buffers past its limit, and then fails the work that uses them. */
export function budgetLimitBytes(device: Device): number {
  if (device.backend === "cpu") return Number.POSITIVE_INFINITY;
  return Math.max(0, Math.floor(device.totalBytes - gpuHeadroomBytes(device)));
}

/**
 * What `auto` gives to weights. `heldBytes` is what this process has taken for weights already, which neither the
 * system nor the device counts as free.
 */
export function autoBudgetBytes(device: Device, heldBytes = 0, memory: SystemMemory = systemMemory()): number {
  const onDevice = device.freeBytes + heldBytes - gpuHeadroomBytes(device);
  const available = memory.availableBytes + heldBytes;
  const inMemory = available - headroomBytes({ ...memory, availableBytes: available });
  if (device.backend === "cpu") return Math.floor(inMemory);
  return Math.max(0, Math.floor(device.hasOwnMemory ? onDevice : Math.min(onDevice, inMemory)));
}
