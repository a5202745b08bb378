import { sum } from "../../../core/statistics.js";
import { layersIn } from "../../../models/layout.js";
import { addon } from "../../../native/addon.js";
import type { Engine, StepEntry } from "../../../native/engine.js";
import { autoBudgetBytes } from "../../../native/memory.js";
import { applyChange, type SequenceChange, type StageRange, type StepManner } from "../../../native/stage.js";
import { minimumArenaBytes } from "../../placement/arenas.js";
import { layerBytes } from "../../placement/facts.js";
import type { LoadPlan } from "../load-plan.js";
import { engineOptions, shardedLayer } from "../model-file.js";
import { isAutoBudget } from "../options.js";
import type { Stage } from "./stage.js";

/** Experts stream through the smallest cache, or with an `auto` budget through half of what is free. */
function arenaBytes({ layout, options, admission }: LoadPlan, range: StageRange): number {
  const layers = layersIn(layout, range);
  const fixedBytes = ((admission.denseBytes + admission.kvBytes) * (range.end - range.first)) / layout.blockCount;
  const spareBytes = isAutoBudget(options)
    ? (autoBudgetBytes(addon().describeDevice(options.backend ?? "auto")) - fixedBytes) / 2
    : 0;
  return Math.max(minimumArenaBytes(layers), Math.floor(Math.min(spareBytes, sum(layers.map(layerBytes)))));
}

/** A lost worker's stage, run by the coordinator from its own disk. */
export class StandIn implements Stage {
  readonly node = 0;
  readonly readsCompact = true;
  readonly #engine: Engine;

  constructor({ environment }: LoadPlan) {
    this.#engine = environment.createEngine({ send: () => {}, cancel: () => {} });
  }

  async load(plan: LoadPlan, range: StageRange): Promise<void> {
    const layers = layersIn(plan.layout, range).map((layer) =>
      shardedLayer(layer, [...Array(layer.expertCount).keys()]),
    );
    const options = engineOptions(plan, layers, arenaBytes(plan, range));
    await this.#engine.load({ ...options, cache: { ...options.cache, capacity: 0 }, nodeCount: 1, stage: range });
  }

  async step(entries: StepEntry[], boundary: Uint8Array, { compact = false }: StepManner = {}): Promise<Uint8Array> {
    const unsampled = entries.map((entry) => ({ ...entry, sample: false }));
    return (await this.#engine.step(unsampled, false, { boundary, tables: [], compact })).boundary;
  }

  /** If it fails, so does the next step, which says why. */
  change(change: SequenceChange): void {
    applyChange(this.#engine, change).catch(() => {});
  }

  close(): Promise<void> {
    return this.#engine.dispose();
  }
}
