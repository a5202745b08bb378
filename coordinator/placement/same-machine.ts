import { statfs } from "node:fs/promises";
import { hostname } from "node:os";
import { systemMemory } from "../../native/memory.js";
import type { WorkerHandle } from "../cluster/connect.js";

export const THIS_MACHINE = "this machine";

/** A worker in namespaces has a name and an address of its own, but its store lies on a disk of this machine. */
async function seesOurDisk({ hello }: WorkerHandle): Promise<boolean> {
  const disk = hello.os === "linux" ? await statfs(hello.storePath).catch(() => undefined) : undefined;
  return disk !== undefined && Math.abs(disk.bavail * disk.bsize - hello.freeDiskBytes) <= 0.02 * hello.freeDiskBytes;
}

/** The same text for workers that share cores and memory, and `THIS_MACHINE` if they share the coordinator's. */
export async function machineOf(handle: WorkerHandle): Promise<string> {
  const { hello, local } = handle;
  const alike = hello.totalMemoryBytes === systemMemory().totalBytes;
  if (local || (alike && (hello.hostname === hostname() || (await seesOurDisk(handle))))) return THIS_MACHINE;
  return `${hello.hostname} ${hello.totalMemoryBytes}`;
}
