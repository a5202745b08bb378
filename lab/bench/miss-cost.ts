import type { WorkerHandle } from "../../coordinator/cluster/connect.js";
import { syncShare } from "../../coordinator/cluster/sync.js";
import { REAL_ENVIRONMENT } from "../../coordinator/inference/environment.js";
import { cacheSettings } from "../../coordinator/inference/options.js";
import { WorkerLink } from "../../coordinator/inference/worker-link.js";
import { TitanError } from "../../core/errors.js";
import { median } from "../../core/statistics.js";
import { expertHashes } from "../../models/hashes/expert-hashes.js";
import type { ExpertLayer, ModelLayout } from "../../models/layout.js";
import type { Step } from "../../native/frames.js";
import { ENGINE_BUILD } from "../../native/locations.js";
import type { Reply__Output as Reply } from "../../proto/generated/titan/v1/Reply.js";
import { PROTOCOL } from "../../proto/version.js";

const SAMPLES = 48;
const TIME_LEFT_MS = 20_000;

/** Medians, on the worker's clock. Installing is all that a miss takes beside reading and computing. */
export interface MissCost {
  readMs: number;
  installMs: number;
  computeMs: number;
}

/** A frame with one row for one expert. */
function frameFor(layout: ModelLayout, layer: ExpertLayer, expert: number) {
  const pairs = Buffer.alloc(12);
  pairs.writeUInt32LE(expert, 4);
  pairs.writeFloatLE(1, 8);
  const rows = Buffer.from(Float32Array.from({ length: layout.width }, (_, at) => Math.sin(at)).buffer);
  return {
    layer: layer.index,
    phase: "PHASE_DECODE",
    codec: "ROW_CODEC_EXACT",
    timeLeftMs: TIME_LEFT_MS,
    rows,
    pairs,
  } as const;
}

/** Gives the worker twice the experts of a layer that its cache holds, and asks for them in turn: each is a miss. */
export async function measureMiss(
  worker: WorkerHandle,
  layout: ModelLayout,
  steps: Step[],
  signal: AbortSignal,
): Promise<MissCost> {
  const layer = layout.layers[0] as ExpertLayer;
  const experts = Array.from({ length: Math.min(layer.expertCount, 2 * layer.expertsUsed) }, (_, expert) => expert);
  const share = [{ index: layer.index, experts }];
  await syncShare(worker, layout, share, { signal });
  const [hashed] = await expertHashes(layout, share, { signal });
  let waiting = { resolve(_: Reply): void {}, reject(_: unknown): void {} };
  let lostBy: TitanError | undefined;
  const link = new WorkerLink(REAL_ENVIRONMENT, worker, {
    onResponse: ({ reply }) => reply && waiting.resolve(reply),
    onLost(cause) {
      lostBy = cause;
      waiting.reject(cause);
    },
  });
  try {
    const opened = await link.open(async () => ({
      protocol: PROTOCOL,
      engineBuild: ENGINE_BUILD,
      coordinator: "titan bench",
      // A name of its own keeps the model's saved hot set out of this.
      model: `${layout.name} (cost of a miss)`,
      layers: [{ ...layer, ...hashed, steps }],
      budgetBytes: layer.expertsUsed * layer.bytesPerExpert,
      cache: cacheSettings({ policy: "lru", predictor: "none" }),
      cold: true,
    }));
    const misses: MissCost[] = [];
    let before = opened?.counters;
    for (let callId = 1; callId <= SAMPLES; callId++) {
      signal.throwIfAborted();
      if (lostBy) throw lostBy;
      const { counters, busyMs, errorMessage } = await new Promise<Reply>((resolve, reject) => {
        waiting = { resolve, reject };
        link.send({ ...frameFor(layout, layer, callId % experts.length), callId });
      });
      if (!counters || !before) throw new TitanError("unavailable", `worker ${worker.name}: ${errorMessage}`);
      const [readMs, computeMs] = [counters.diskMs - before.diskMs, counters.computeMs - before.computeMs];
      if (counters.misses > before.misses)
        misses.push({ readMs, computeMs, installMs: Math.max(0, busyMs - readMs - computeMs) });
      before = counters;
    }
    if (misses.length === 0)
      throw new TitanError("unsupported", "a token uses every expert of a layer, so none can miss");
    const typical = (part: keyof MissCost): number => median(misses.map((miss) => miss[part]));
    return { readMs: typical("readMs"), installMs: typical("installMs"), computeMs: typical("computeMs") };
  } finally {
    await link.close();
  }
}
