import { log } from "../core/log.js";
import { formatBytes } from "../core/units.js";
import type { ExpertCache } from "./expert-cache.js";
import { headroomBytes, occupiedBytes, type SystemMemory, systemMemory } from "./memory.js";

const CHECK_EVERY_MS = 2000;

/** Once other programs have taken half of the headroom, gives back enough of the cache to restore all of it. */
export async function relievePressure(cache: ExpertCache, memory: SystemMemory, headroom: number): Promise<void> {
  if (memory.availableBytes >= headroom / 2) return;
  const status = cache.cacheStatus();
  const { arenaBytes } = status;
  // Freeing only slots that take no memory yet would bring no relief.
  await cache.shrink(Math.max(0, occupiedBytes(status) - (headroom - memory.availableBytes)));
  const left = cache.cacheStatus().arenaBytes;
  if (left === arenaBytes) return;
  const sizes = `from ${formatBytes(arenaBytes)} to ${formatBytes(left)}`;
  log.warn(`memory is short (${formatBytes(memory.availableBytes)} free), so the expert cache shrank ${sizes}`);
}

/** Keeps an `auto` cache from crowding the machine, until the returned function is called. */
export function shrinkUnderPressure(cache: ExpertCache, readMemory: () => SystemMemory = systemMemory): () => void {
  const headroom = headroomBytes(readMemory());
  let stopped = false;
  const check = (): void => {
    relievePressure(cache, readMemory(), headroom)
      .catch((error: unknown) => log.debug({ err: error }, "the expert cache did not shrink"))
      .finally(() => stopped || timer.refresh());
  };
  const timer = setTimeout(check, CHECK_EVERY_MS).unref();
  return () => {
    stopped = true;
    clearTimeout(timer);
  };
}
