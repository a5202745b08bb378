import { type Clock, systemClock } from "../../core/clock.js";
import { titanHome } from "../../core/paths.js";
import type { BlockRange } from "../../models/outline.js";
import { addon, type BackendChoice, type Device } from "../../native/addon.js";
import type { Carrier, Engine } from "../../native/engine.js";
import { type PromptDisk, PromptFolder } from "../../native/prompt-folder.js";
import { SegmentStore } from "../../native/segment-store.js";
import type { TableRows } from "../../native/stage.js";
import { deployNode } from "./deploy-node.js";
import type { LoadPlan } from "./load-plan.js";
import { EmbeddingRows } from "./stages/embedding-rows.js";
import { dialWorker } from "./worker-link.js";

/** The lookup tables, which stay with the coordinator. */
export interface Tables {
  /** The rows that a stage needs for these tokens. */
  read(range: BlockRange, tokens: number[]): TableRows[];
  close(): void;
}

/** All that a loaded model touches outside its own logic. The simulation brings another. */
export interface Environment {
  clock: Clock;
  createEngine(carrier: Carrier): Engine;
  describeDevice(backend: BackendChoice): Device;
  dial: typeof dialWorker;
  deploy: typeof deployNode;
  openTables(plan: LoadPlan): Tables;
  openPromptDisk(limitBytes: number): PromptDisk;
}

export const REAL_ENVIRONMENT: Environment = {
  clock: systemClock,
  createEngine: (carrier) => addon().createEngine(carrier),
  describeDevice: (backend) => addon().describeDevice(backend),
  dial: dialWorker,
  deploy: deployNode,
  openTables: (plan) => new EmbeddingRows(plan),
  openPromptDisk: (limitBytes) => new PromptFolder(titanHome(), async () => limitBytes).trimmed(),
};

/** The part of the prompt cache for some blocks that the coordinator computes, unless the cache is off. */
export function openSegmentStore(
  { reuse: { promptCache }, device }: LoadPlan,
  environment: Environment,
  engine: Engine,
  { first, end }: BlockRange,
): SegmentStore | undefined {
  if (!promptCache) return undefined;
  const scope = { folder: promptCache.folder, backend: device.backend, first, end };
  return new SegmentStore(environment.openPromptDisk(promptCache.limitBytes), engine, scope);
}
