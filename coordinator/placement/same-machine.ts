import { bootId } from "../../core/boot-id.js";
import { systemMemory } from "../../native/memory.js";
import type { WorkerHandle } from "../cluster/connect.js";

export const THIS_MACHINE = "this machine";

/**
 * The same text for workers that share cores and memory, and `THIS_MACHINE` if they share the coordinator's.
 * Host names cannot tell, since DHCP may call every Mac "Mac.lan". A container with a memory limit counts apart.
 */
export function machineOf({ hello, local }: WorkerHandle): string {
  if (local || (hello.bootId === bootId() && hello.totalMemoryBytes === systemMemory().totalBytes)) return THIS_MACHINE;
  return `${hello.bootId} ${hello.totalMemoryBytes}`;
}
