import type { StepEntry } from "../../../native/engine.js";
import type { SequenceChange, StepManner } from "../../../native/stage.js";

/** A range of layers that comes before the coordinator's own. Steps and changes take effect in the order given. */
export interface Stage {
  /** The node that computes it. */
  readonly node: number;
  /** Whether it understands a compact boundary. A worker of an earlier release does not. */
  readonly readsCompact: boolean;
  /** Takes the boundary of the stage before, and gives its own. Rejects with `StageLost` if its KV cache is gone. */
  step(entries: StepEntry[], boundary: Uint8Array, manner?: StepManner): Promise<Uint8Array>;
  change(change: SequenceChange): void;
}

/** Not a failure of the request: the pipeline mends itself and tries again. */
export class StageLost extends Error {}
