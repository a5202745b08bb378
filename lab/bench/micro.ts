import type { WorkerHandle } from "../../coordinator/cluster/connect.js";
import { measureLink } from "../../coordinator/cluster/measure-link.js";
import { loadModel } from "../../coordinator/inference/load.js";
import { minimumArenaBytes } from "../../coordinator/placement/arenas.js";
import { shapeOf } from "../../coordinator/placement/measure.js";
import { messageOf } from "../../core/errors.js";
import { log } from "../../core/log.js";
import type { ModelLayout } from "../../models/layout.js";
import type { Step } from "../../native/frames.js";
import { unary } from "../../proto/calls.js";
import type { ProbeComputeResponse__Output as Compute } from "../../proto/generated/titan/v1/ProbeComputeResponse.js";
import type { ProbeDiskResponse__Output as Disk } from "../../proto/generated/titan/v1/ProbeDiskResponse.js";
import { NodeService } from "../../proto/services.js";
import { hardwareOf } from "./launch/observe.js";
import { measureMiss } from "./miss-cost.js";
import type { BenchModel } from "./plan.js";
import type { Recorder } from "./recorder.js";
import type { Micro } from "./results/records.js";

/** A GPU back end may compile its kernels first. */
const PROBE_TIMEOUT_MS = 120_000;

type MicroFigures = Omit<Micro, "version" | "time" | "session" | "provenance">;

export function unmeasured({ name, hello }: WorkerHandle): MicroFigures {
  return {
    kind: "micro",
    node: name,
    backend: hello.backend,
    hardware: hardwareOf(hello),
    round_trip_ms: null,
    link_bytes_per_sec: null,
    disk_bytes_per_sec: null,
    decode_bytes_per_sec: null,
    prefill_bytes_per_sec: null,
    miss_read_ms: null,
    miss_install_ms: null,
    miss_compute_ms: null,
  };
}

/** An expert's maths is read off the model's graph, which takes a load with the smallest cache. */
async function firstLayerSteps(layout: ModelLayout, signal: AbortSignal): Promise<Step[]> {
  const model = await loadModel(layout, {
    connected: { workers: [], absent: [], close: async () => {} },
    memory: { kind: "bytes", bytes: minimumArenaBytes(layout.layers) },
    ctx: Math.min(256, layout.contextLength),
    backend: "cpu",
    cold: true,
    signal,
  });
  try {
    return model.engine.stepsOf(layout.layers[0]?.index ?? 0);
  } finally {
    await model.close();
  }
}

/** Measures the workers one after another, and leaves the planner's stored measurements as they are. */
export async function runMicro(
  workers: readonly WorkerHandle[],
  model: BenchModel,
  { recorder, signal }: { recorder: Recorder; signal: AbortSignal },
): Promise<void> {
  const { layout } = model;
  const limits = { timeoutMs: PROBE_TIMEOUT_MS, signal };
  let steps: Promise<Step[]> | undefined;
  for (const worker of workers) {
    const attempt = <Result>(what: string, probe: Promise<Result>): Promise<Result | undefined> =>
      probe.catch((error: unknown) => {
        signal.throwIfAborted();
        return void log.warn(`cannot measure the ${what} of ${worker.name}: ${messageOf(error)}`);
      });
    log.info(`measuring ${worker.name}`);
    const link = await attempt("link", measureLink(worker, signal));
    const [disk, kernel] = await worker.withClient(
      NodeService,
      async (client) =>
        [
          await attempt(
            "disk",
            unary<Disk>(worker.name, limits, (...rest) => client.probeDisk({}, ...rest)),
          ),
          await attempt(
            "kernel",
            unary<Compute>(worker.name, limits, (...rest) => client.probeCompute(shapeOf(layout), ...rest)),
          ),
        ] as const,
    );
    steps ??= firstLayerSteps(layout, signal);
    const miss = await attempt(
      "cost of a miss",
      steps.then((known) => measureMiss(worker, layout, known, signal)),
    );
    recorder.add(model, {
      ...unmeasured(worker),
      round_trip_ms: link?.roundTripMs ?? null,
      link_bytes_per_sec: link?.linkBytesPerSec ?? null,
      disk_bytes_per_sec: disk?.readBytesPerSec ?? null,
      decode_bytes_per_sec: kernel?.decodeBytesPerSec ?? null,
      prefill_bytes_per_sec: kernel?.prefillBytesPerSec ?? null,
      miss_read_ms: miss?.readMs ?? null,
      miss_install_ms: miss?.installMs ?? null,
      miss_compute_ms: miss?.computeMs ?? null,
    });
  }
}
