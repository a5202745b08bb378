import { computeRate, type ExpertShape } from "../native/compute-rate.js";
import { readRateOfDisk } from "../native/disk-rate.js";
import type { ProbeComputeResponse } from "../proto/generated/titan/v1/ProbeComputeResponse.js";
import type { WorkerContext } from "./context.js";

export async function probeDisk({ store }: WorkerContext): Promise<number> {
  await store.prepare();
  return readRateOfDisk(store.temporaryPath());
}

export async function probeCompute(
  { device, options }: WorkerContext,
  shape: ExpertShape,
): Promise<ProbeComputeResponse> {
  return computeRate(device.backend, options.threads ?? 0, shape);
}
