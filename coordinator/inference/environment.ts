import { type Clock, systemClock } from "../../core/clock.js";
import { tensorPieces } from "../../models/hashes/pieces.js";
import type { ModelLayout } from "../../models/layout.js";
import { addon } from "../../native/addon.js";
import type { Carrier, Engine } from "../../native/engine.js";
import type { Open } from "../../proto/generated/titan/v1/Open.js";
import type { SyncOptions } from "../cluster/sync.js";
import type { WorkerHandle } from "../cluster/worker-handle.js";
import type { LoadPlan } from "./load-plan.js";
import { describeStage } from "./stages/describe-stage.js";
import { EmbeddingRows } from "./stages/embedding-rows.js";
import { openShare } from "./worker-shares.js";
import { dialWorker, type StreamEvents, type WorkerStream } from "./worker-stream.js";

/** All that a loaded model touches outside its own logic. The simulation brings another. */
export interface Environment {
  clock: Clock;
  createEngine(carrier: Carrier): Engine;
  dial(worker: WorkerHandle, events: StreamEvents): WorkerStream;
  /** Sends a worker what its store lacks, and describes what it is to hold. */
  deploy(plan: LoadPlan, node: number, options: SyncOptions): Promise<Open>;
  openTables(layout: ModelLayout): Pick<EmbeddingRows, "read" | "close">;
}

export const REAL_ENVIRONMENT: Environment = {
  clock: systemClock,
  createEngine: (carrier) => addon().createEngine(carrier),
  dial: dialWorker,
  async deploy(plan, node, options) {
    const stage = plan.stages?.ranges.find((range) => range.node === node);
    if (!plan.stages || !stage) return openShare(plan, node, options);
    const { outline } = plan.stages;
    const open = await openShare(plan, node, { ...options, dense: outline.denseTensors(stage).flatMap(tensorPieces) });
    const described = await describeStage(plan, outline, stage, options.signal);
    return { ...open, budgetBytes: open.budgetBytes + described.fixedBytes, stage: described };
  },
  openTables: (layout) => new EmbeddingRows(layout),
};
