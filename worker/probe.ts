import { credentials } from "@grpc/grpc-js";
import { computeRate, type ExpertShape } from "../native/compute-rate.js";
import { readRateOfDisk } from "../native/disk-rate.js";
import type { Peer__Output as Peer } from "../proto/generated/titan/v1/Peer.js";
import type { ProbeComputeResponse } from "../proto/generated/titan/v1/ProbeComputeResponse.js";
import { type LinkRates, linkRates } from "../proto/link-rates.js";
import { NodeService } from "../proto/services.js";
import type { WorkerContext } from "./context.js";
import { dialPeer } from "./peers/dial-peer.js";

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

export async function probeLink(peer: Peer | null): Promise<LinkRates> {
  const connection = await dialPeer(peer);
  // A client that is given a channel ignores its address and credentials.
  const client = new NodeService("", credentials.createInsecure(), { channelOverride: connection.getChannel() });
  return linkRates(peer?.name ?? "", client).finally(() => connection.close());
}
