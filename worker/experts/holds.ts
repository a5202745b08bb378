import { createHash } from "node:crypto";
import { TitanError } from "../../core/errors.js";
import { formatBytes } from "../../core/units.js";
import { type Counters, countersThen, makeCounters } from "../../native/expert-cache.js";
import type { Open__Output as Open } from "../../proto/generated/titan/v1/Open.js";
import { type ExpertActivity, memoryBudgetBytes, type WorkerContext } from "../context.js";
import { Hold } from "./hold.js";

/** Each has threads of its own. */
const MAX_HOLDS = 16;

/** Streams that ask for the same experts, cached alike, share one hold. */
function signatureOf({ layers, cache, budgetBytes, stage }: Open): string {
  const hash = createHash("sha256").update(stage?.header ?? "");
  return hash
    .update(JSON.stringify([layers, cache, budgetBytes, stage && { ...stage, header: "", runId: "" }]))
    .digest("hex");
}

/** Divides the worker's memory among the coordinators that use it. */
export class Holds {
  readonly #context: WorkerContext;
  readonly #holds = new Map<string, Hold>();
  #ended: Counters = makeCounters();
  /** Holds are made and ended one at a time, so that two never count on the same memory. */
  #changes: Promise<unknown> = Promise.resolve();

  constructor(context: WorkerContext) {
    this.#context = context;
  }

  #inTurn<Result>(change: () => Promise<Result>): Promise<Result> {
    const result = this.#changes.then(change);
    this.#changes = result.catch(() => {});
    return result;
  }

  /** The caller calls `leave` when it has finished. */
  acquire(open: Open, handle: number): Promise<Hold> {
    const runId = open.stage?.runId ?? "";
    return this.#inTurn(async () => {
      let signature = signatureOf(open);
      const alike = this.#holds.get(signature);
      if (alike && alike.streams > 0 && alike.user.runId !== runId) signature += runId;
      if (open.cold) await this.#endIfUnused(signature);
      const hold = this.#holds.get(signature) ?? (await this.#create(signature, open));
      await hold.use();
      hold.streams++;
      hold.user = { runId, handle };
      return hold;
    });
  }

  async #create(signature: string, open: Open): Promise<Hold> {
    for (const other of this.#holds.keys()) await this.#endIfUnused(other);
    const others = [...this.#holds.values()];
    const total = (bytes: (hold: Hold) => number): number => others.reduce((sum, hold) => sum + bytes(hold), 0);
    const budget = memoryBudgetBytes(
      this.#context,
      total((hold) => (hold.open.stage ? hold.takenBytes : hold.counters().residentBytes)),
    );
    const leftBytes = others.length < MAX_HOLDS ? Math.max(0, budget - total((hold) => hold.claimBytes)) : 0;
    const onIdle = (): void =>
      void this.#inTurn(() => (hold.streams > 0 ? hold.unload() : this.#endIfUnused(signature)));
    const hold = new Hold(this.#context, open, Math.min(open.budgetBytes, leftBytes), onIdle);
    try {
      await hold.use();
    } catch (error) {
      await hold.end();
      if (others.length === 0 || leftBytes >= open.budgetBytes || (error as TitanError).code !== "over_budget")
        throw error;
      const users = others.map((other) => `${other.open.coordinator} (${other.open.model})`).join(" and ");
      throw new TitanError("resource_exhausted", `its budget of ${formatBytes(budget)} is taken by ${users}`, {
        hint: "Wait for that run to end, or give the worker more memory.",
      });
    }
    this.#holds.set(signature, hold);
    return hold;
  }

  async #endIfUnused(signature: string): Promise<void> {
    const hold = this.#holds.get(signature);
    if (!hold || hold.streams > 0) return;
    await hold.end();
    this.#holds.delete(signature);
    this.#ended = countersThen(this.#ended, hold.counters());
  }

  /** Frees the shares that are only kept warm. */
  endUnused(): Promise<void> {
    return this.#inTurn(async () => {
      for (const signature of this.#holds.keys()) await this.#endIfUnused(signature);
    });
  }

  activity(): ExpertActivity {
    const holds = [...this.#holds.values()];
    const all = [this.#ended, ...holds.map((hold) => hold.counters())];
    return {
      counters: makeCounters((name) => all.reduce((sum, counters) => sum + counters[name], 0)),
      holds: holds.map(({ open: { coordinator, model }, takenBytes, streams }) => ({
        coordinator,
        model,
        bytes: takenBytes,
        active: streams > 0,
      })),
    };
  }
}
