import { randomUUID } from "node:crypto";
import type { Clock } from "../../../core/clock.js";
import { TitanError } from "../../../core/errors.js";
import type { BlockRange, FileTensor, ModelOutline } from "../../../models/outline.js";
import type { StepEntry } from "../../../native/engine.js";
import type { SequenceChange, StepManner } from "../../../native/stage.js";
import type { Reply__Output as Reply } from "../../../proto/generated/titan/v1/Reply.js";
import type { WorkerHandle } from "../../cluster/connect.js";
import type { LoadPlan } from "../load-plan.js";
import { WorkerLink } from "../worker-link.js";
import type { EmbeddingRows } from "./embedding-rows.js";
import { type Stage, StageLost } from "./stage.js";

/** A dead or frozen worker is noticed by the link within two seconds. This is for one whose engine hangs. */
const deadlineMs = (tokens: number): number => 120_000 + 1000 * tokens;

/** A stage on a worker: one round trip a step. */
export class RemoteStage implements Stage {
  readonly node: number;
  readonly link: WorkerLink;
  /** Whether the worker is there and has seen every step and change since `restart`. */
  intact = false;
  readonly #worker: WorkerHandle;
  readonly #first: number;
  readonly #tables: FileTensor[];
  readonly #rows: Pick<EmbeddingRows, "read">;
  readonly #calls = new Map<number, (outcome: Uint8Array | Error) => void>();
  readonly #clock: Clock;
  #changes: SequenceChange[] = [];
  #lastCallId = 0;

  constructor(
    plan: LoadPlan,
    outline: ModelOutline,
    stage: BlockRange & { node: number },
    rows: Pick<EmbeddingRows, "read">,
  ) {
    const worker = plan.cluster.workers[stage.node - 1] as WorkerHandle;
    const runId = randomUUID();
    this.node = stage.node;
    this.#worker = worker;
    this.#first = stage.first;
    this.#tables = outline.lookupTables(stage);
    this.#rows = rows;
    this.#clock = plan.environment.clock;
    this.link = new WorkerLink({
      worker,
      environment: plan.environment,
      onProgress: plan.options.onProgress,
      onLinked: () => this.#lose(),
      onReply: (reply) => this.#receive(reply),
      prepare: async (sync) => {
        const open = await plan.environment.deploy(plan, stage.node, sync);
        return { ...open, stage: { ...open.stage, runId } };
      },
    });
  }

  get ready(): boolean {
    return this.link.state.kind === "ready";
  }

  get readsCompact(): boolean {
    return this.link.state.kind === "ready" && Boolean(this.link.state.readsCompact);
  }

  /** Call it before clearing every sequence. */
  restart(): void {
    this.intact = this.ready;
    this.#changes = [];
  }

  /** A change costs no message: it travels with the next step. */
  change(change: SequenceChange): void {
    if (this.intact) this.#changes.push(change);
  }

  step(entries: StepEntry[], boundary: Uint8Array, manner: StepManner = {}): Promise<Uint8Array> {
    return new Promise((resolve, reject) => {
      if (!this.intact) throw new StageLost();
      const tokens = entries.flatMap((entry) => entry.tokens);
      const tables = this.#rows.read(this.#tables, tokens);
      const callId = ++this.#lastCallId;
      const giveUp = (): void =>
        this.link.drop(new TitanError("unavailable", `worker ${this.#worker.name} did not answer in time`));
      const timer = this.#clock.after(deadlineMs(tokens.length) * (this.#calls.size + 1), giveUp);
      this.#calls.set(callId, (outcome) => {
        timer.cancel();
        this.#calls.delete(callId);
        outcome instanceof Error ? reject(outcome) : resolve(outcome);
      });
      const counted = entries.map((entry) => ({ ...entry, tokenCount: entry.tokens.length }));
      this.link.sendStep(
        { callId, changes: this.#changes.splice(0), entries: counted, tables, boundary, ...manner },
        this.#first,
      );
    });
  }

  #receive({ callId, rows, errorCode, errorMessage }: Reply): void {
    const end = this.#calls.get(callId);
    if (!errorCode) end?.(rows);
    else if (errorCode === "context_length_exceeded") end?.(new TitanError(errorCode, errorMessage));
    else if (end) this.#lose();
  }

  #lose(): void {
    this.intact = false;
    for (const end of this.#calls.values()) end(new StageLost());
  }
}
