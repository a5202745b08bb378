import { TitanError } from "../core/errors.js";
import { readRateOfDisk } from "../native/disk-rate.js";
import type { WorkerContext } from "./context.js";

export async function probeDisk({ store }: WorkerContext): Promise<number> {
  await store.prepare();
  return readRateOfDisk(store.temporaryPath());
}

export async function probeCompute(
  _context: WorkerContext,
): Promise<{ decodeBytesPerSec: number; prefillBytesPerSec: number }> {
  throw new TitanError("unsupported", "this engine cannot measure its compute rate");
}
