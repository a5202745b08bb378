import { hostname } from "node:os";
import { bootId } from "../core/boot-id.js";
import { TitanError } from "../core/errors.js";
import { titanVersion } from "../core/paths.js";
import { KiB, MiB } from "../core/units.js";
import { ENGINE_BUILD } from "../native/locations.js";
import { systemMemory } from "../native/memory.js";
import { toStatus, unaryHandler } from "../proto/calls.js";
import type { EchoRequest__Output as EchoRequest } from "../proto/generated/titan/v1/EchoRequest.js";
import type { Hello, NodeServiceHandlers } from "../proto/services.js";
import { PROTOCOL } from "../proto/version.js";
import { type ExpertActivity, memoryBudgetBytes, type WorkerContext } from "./context.js";
import { addressesOf, type Listening } from "./listen.js";
import { probeCompute, probeDisk, probeLink } from "./probe.js";

const MAX_ECHO_BYTES = MiB;

async function hello(context: WorkerContext, listening: Listening, activity: ExpertActivity): Promise<Hello> {
  const { options, identity, device, store, drain } = context;
  const memory = systemMemory();
  const heldBytes = activity.holds.reduce((sum, hold) => sum + hold.bytes, 0);
  return {
    protocol: PROTOCOL,
    engineBuild: ENGINE_BUILD,
    titanVersion,
    ...identity,
    name: options.name,
    hostname: hostname(),
    bootId: bootId(),
    os: process.platform,
    arch: process.arch,
    backend: device.backend,
    device: device.description,
    threads: options.threads ?? 0,
    totalMemoryBytes: memory.totalBytes,
    availableMemoryBytes: memory.availableBytes,
    budgetBytes: memoryBudgetBytes(context, heldBytes),
    heldBytes,
    gpuLimitBytes: device.backend === "cpu" ? 0 : device.totalBytes,
    addresses: addressesOf(listening.host),
    port: listening.port,
    storePath: options.storeDir,
    freeDiskBytes: await store.freeDiskBytes().catch(() => 0),
    diskLimitBytes: options.diskLimitBytes ?? 0,
    draining: drain.draining,
    acceptsPeers: context.acceptsPeers,
  };
}

const echo: NodeServiceHandlers["Echo"] = (call) => {
  call.on("data", ({ replyBytes }: EchoRequest) => {
    if (replyBytes > MAX_ECHO_BYTES) {
      call.emit("error", toStatus(new TitanError("invalid_input", `an echo has at most ${MAX_ECHO_BYTES} bytes`)));
    } else if (!call.writableEnded && !call.write({ payload: Buffer.alloc(replyBytes) })) {
      call.pause().once("drain", () => call.resume());
    }
  });
  call.on("end", () => call.end());
};

export function nodeService(
  context: WorkerContext,
  listening: Listening,
  activity: () => ExpertActivity,
): NodeServiceHandlers {
  const { store, drain } = context;
  return {
    Handshake: unaryHandler(() => hello(context, listening, activity())),
    Statistics: unaryHandler(async () => {
      const size = await store.size();
      const rssBytes = process.memoryUsage.rss();
      return {
        ...activity(),
        peakRssBytes: Math.max(rssBytes, process.resourceUsage().maxRSS * KiB),
        rssBytes,
        uptimeMs: Math.round(process.uptime() * 1000),
        storeBytes: size.bytes,
        storeRecords: size.records,
        draining: drain.draining,
      };
    }),
    Drain: unaryHandler(async ({ draining }) => {
      const wasDraining = drain.draining;
      await drain.set(draining);
      return { wasDraining };
    }),
    Echo: echo,
    ProbeDisk: unaryHandler(async () => ({ readBytesPerSec: await probeDisk(context) })),
    ProbeCompute: unaryHandler((shape) => probeCompute(context, shape)),
    ProbeLink: unaryHandler(({ peer }) => probeLink(peer)),
  };
}
