import { GiB } from "../core/units.js";

/** What Metal may hold on a Mac that cannot be asked. These are macOS 15's defaults; later versions allow a little more. */
export function defaultGpuLimitBytes(memoryBytes: number): number {
  return Math.floor(memoryBytes * (memoryBytes > 32 * GiB ? 3 / 4 : 2 / 3));
}
