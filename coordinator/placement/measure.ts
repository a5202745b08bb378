import { mkdir, stat } from "node:fs/promises";
import { z } from "zod";
import { messageOf, toTitanError } from "../../core/errors.js";
import { JsonCache } from "../../core/json-cache.js";
import { log } from "../../core/log.js";
import { oneAtATime } from "../../core/one-at-a-time.js";
import { titanHome } from "../../core/paths.js";
import type { ModelLayout } from "../../models/layout.js";
import { addon, type BackendChoice } from "../../native/addon.js";
import { computeRate, type ExpertShape } from "../../native/compute-rate.js";
import { readRateOfDisk, readRateOfFile } from "../../native/disk-rate.js";
import { ENGINE_BUILD } from "../../native/locations.js";
import { unary } from "../../proto/calls.js";
import type { ProbeComputeResponse__Output as Compute } from "../../proto/generated/titan/v1/ProbeComputeResponse.js";
import type { ProbeDiskResponse__Output as Disk } from "../../proto/generated/titan/v1/ProbeDiskResponse.js";
import { hostOf, isLoopback } from "../../proto/host-port.js";
import { lanInterfaces } from "../../proto/mdns.js";
import { NodeService } from "../../proto/services.js";
import { measureHop, measureLink } from "../cluster/measure-link.js";
import { checkPeerKeys } from "../cluster/peers.js";
import type { WorkerHandle } from "../cluster/worker-handle.js";
import type { HopFacts, Rates } from "./facts.js";
import { machineOf, THIS_MACHINE } from "./same-machine.js";

const DAY_MS = 86_400_000;
/** A link changes with a cable or a switch, which no key shows. */
const MAX_AGE_MS = { compute: 7 * DAY_MS, disk: 7 * DAY_MS, link: DAY_MS };
/** A GPU back end may compile its kernels first. */
const PROBE_TIMEOUT_MS = 120_000;

/** A rate that could not be measured is absent. Memory is not here: each handshake reports it afresh. */
export type Measured = Partial<Rates>;

export interface MeasureOptions {
  /** Ignores what earlier commands measured. */
  refresh?: boolean | undefined;
  signal?: AbortSignal | undefined;
}

interface Probe {
  what: keyof typeof MAX_AGE_MS;
  /** All that the result depends on. Nodes with the same key are measured once. */
  key: unknown[];
  /** Probes on one machine take turns. */
  machine: string;
  run(): Promise<Measured>;
}

const rates = z.record(z.string(), z.number().positive());
const cache = new JsonCache("rates", 2, z.object({ atMs: z.number(), rates }));

function cached(probe: Probe, { refresh, signal }: MeasureOptions): Promise<Measured> {
  const key = [probe.what, ...probe.key];
  const oldestMs = refresh ? performance.timeOrigin : Date.now() - MAX_AGE_MS[probe.what];
  return oneAtATime(`measuring ${probe.machine}`, async () => {
    signal?.throwIfAborted();
    const known = await cache.read(key);
    if (known && known.atMs >= oldestMs && known.atMs <= Date.now()) return known.rates;
    const measured = rates.safeParse(await probe.run()).data;
    if (!measured) throw new Error("the probe gave no rate");
    await cache.write(key, { atMs: Date.now(), rates: measured });
    return measured;
  });
}

async function measureAll(name: string, probes: Probe[], options: MeasureOptions): Promise<Measured> {
  const measured: Measured = {};
  for (const probe of probes) {
    try {
      Object.assign(measured, await cached(probe, options));
    } catch (error) {
      options.signal?.throwIfAborted();
      log.warn(`cannot measure the ${probe.what} rate of ${name}, so a usual one is assumed: ${messageOf(error)}`);
    }
  }
  return measured;
}

/** A dense model is timed on matrices of this side, which is whole blocks in every type. */
const DENSE_SIDE = 2048;

/** The type that most of the experts' bytes have, and the size of their down projection. */
export function shapeOf({ layers, width, denseType }: ModelLayout): ExpertShape {
  if (denseType !== undefined) return { type: denseType, width: DENSE_SIDE, hidden: DENSE_SIDE };
  const parts = layers.flatMap((layer) => layer.parts);
  const bytesOfType = new Map<number, number>();
  for (const { type, bytes } of parts) bytesOfType.set(type, (bytesOfType.get(type) ?? 0) + bytes);
  const [type = 0] = [...bytesOfType].sort((a, b) => b[1] - a[1])[0] ?? [];
  const down = parts.find(({ name }) => name.endsWith("down_exps.weight"));
  return { type, width: down?.rows ?? width, hidden: down?.columns ?? width };
}

function computeRates({ decodeBytesPerSec, prefillBytesPerSec }: Compute): Measured {
  return { computeBytesPerSec: decodeBytesPerSec, prefillBytesPerSec };
}

/** A worker's compute, disk and link. Call it for all workers at once: probes that would disturb each other wait. */
export async function measureWorker(
  worker: WorkerHandle,
  layout: ModelLayout,
  options: MeasureOptions = {},
): Promise<Measured> {
  const { name, hello, address } = worker;
  const machine = machineOf(worker);
  const here = machine === THIS_MACHINE;
  const shape = shapeOf(layout);
  const node = here ? machine : hello.nodeId;
  const limits = { timeoutMs: PROBE_TIMEOUT_MS, signal: options.signal };
  const compute: Probe = {
    what: "compute",
    key: [node, hello.engineBuild, hello.device, hello.backend, hello.threads, shape],
    machine,
    run: () =>
      worker
        .withClient(NodeService, (client) =>
          unary<Compute>(name, limits, (...rest) => client.probeCompute(shape, ...rest)),
        )
        .then(computeRates),
  };
  const disk: Probe = {
    what: "disk",
    key: [node, (here && (await stat(hello.storePath).catch(() => undefined))?.dev) || hello.storePath],
    machine,
    run: () =>
      worker
        .withClient(NodeService, (client) => unary<Disk>(name, limits, (...rest) => client.probeDisk({}, ...rest)))
        .then(({ readBytesPerSec }) => ({ diskBytesPerSec: readBytesPerSec })),
  };
  const link: Probe = {
    what: "link",
    // This machine's addresses tell its cable from its Wi-Fi.
    key: isLoopback(address) && here ? ["loopback"] : [hello.nodeId, hostOf(address), lanInterfaces()],
    machine: THIS_MACHINE,
    run: () => measureLink(worker, options.signal),
  };
  return measureAll(name, [compute, disk, link], options);
}

/** The link from one worker to another. A failure is not stored, so that its remedy counts at once. */
export async function measureBetween(from: WorkerHandle, to: WorkerHandle, options: MeasureOptions): Promise<HopFacts> {
  const key = [from, to].map(({ hello, address }) =>
    isLoopback(address) ? "loopback" : [hello.nodeId, hostOf(address)],
  );
  const run = (): Promise<Measured> => measureHop(from, to, options.signal);
  try {
    checkPeerKeys(from, to);
    return (await cached({ what: "link", key, machine: machineOf(from), run }, options)) as HopFacts;
  } catch (error) {
    options.signal?.throwIfAborted();
    const { message, hint = "" } = toTitanError(error);
    return { reason: message, hint };
  }
}

/** The disk of the model's largest file. One that is not downloaded yet will lie under TITAN_HOME. */
async function localDisk({ files }: ModelLayout): Promise<Pick<Probe, "key" | "run">> {
  const { path = "" } = files.toSorted((a, b) => b.bytes - a.bytes)[0] ?? {};
  const file = await stat(path).catch(() => undefined);
  const read = async (): Promise<number> => {
    if (file) return readRateOfFile(path);
    await mkdir(titanHome("cache"), { recursive: true });
    return readRateOfDisk(titanHome("cache", `disk-probe-${process.pid}`));
  };
  return {
    // A small file's reads say little about a large one's.
    key: file ? [THIS_MACHINE, file.dev, Math.floor(Math.log10(file.size))] : [THIS_MACHINE, titanHome()],
    run: async () => ({ diskBytesPerSec: await read() }),
  };
}

/** The coordinator's compute and disk. */
export async function measureLocal(
  layout: ModelLayout,
  options: MeasureOptions & { backend?: BackendChoice | undefined; threads?: number | undefined } = {},
): Promise<Measured> {
  const { backend, description } = addon().describeDevice(options.backend ?? "auto");
  const { threads = 0 } = options;
  const machine = THIS_MACHINE;
  const shape = shapeOf(layout);
  const compute: Probe = {
    what: "compute",
    key: [machine, ENGINE_BUILD, description, backend, threads, shape],
    machine,
    run: async () => computeRates(await computeRate(backend, threads, shape)),
  };
  return measureAll("the coordinator", [compute, { what: "disk", machine, ...(await localDisk(layout)) }], options);
}
