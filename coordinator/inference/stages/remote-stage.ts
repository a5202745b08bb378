import type { Clock } from "../../../core/clock.js";
import { TitanError } from "../../../core/errors.js";
import type { BlockRange } from "../../../models/outline.js";
import type { StepEntry } from "../../../native/engine.js";
import type { SequenceChange } from "../../../native/kv-cache.js";
import type { SegmentCall } from "../../../native/segment-store.js";
import type { StepFlags } from "../../../native/stage.js";
import type { Reply__Output as Reply } from "../../../proto/generated/titan/v1/Reply.js";
import type { Tables } from "../environment.js";
import { CacheLost } from "../sequences.js";
import type { WorkerLink } from "../worker-link.js";
import type { StageRunner } from "./pipeline.js";

/** A dead or frozen worker is noticed by the link within two seconds. This is for one whose engine hangs. */
const deadlineMs = (tokens: number): number => 120_000 + 1000 * tokens;

/** A stage on a worker: one round trip a step. */
export class RemoteStage implements StageRunner {
  readonly #link: WorkerLink;
  readonly #range: BlockRange;
  readonly #tables: Tables;
  readonly #clock: Clock;
  readonly #calls = new Map<number, (outcome: Reply | Error) => void>();
  #changes: SequenceChange[] = [];
  #lastCallId = 0;

  constructor(link: WorkerLink, range: BlockRange, tables: Tables, clock: Clock) {
    this.#link = link;
    this.#range = range;
    this.#tables = tables;
    this.#clock = clock;
  }

  /** A change costs no message: it travels with the next step. */
  change(change: SequenceChange): void {
    this.#changes.push(change);
  }

  async step(entries: StepEntry[], boundary: Uint8Array, { ngramRows, ...flags }: StepFlags): Promise<Uint8Array> {
    const tokens = entries.flatMap((entry) => entry.tokens);
    const tables = this.#tables.read(this.#range, tokens).concat(ngramRows ?? []);
    const counted = entries.map((entry) => ({ ...entry, tokenCount: entry.tokens.length }));
    const reply = await this.#call(tokens.length, (head) =>
      this.#link.sendStep({ ...head, entries: counted, tables, boundary, ...flags }, this.#range.first),
    );
    return reply.rows;
  }

  /** The segments' tokens are not part of the message. */
  async callStore(call: SegmentCall): Promise<number[]> {
    return (await this.#call(call.segments.length, (head) => this.#link.sendSegmentCall({ ...head, ...call }))).lacking;
  }

  #call(tokens: number, send: (head: { callId: number; changes: SequenceChange[] }) => void): Promise<Reply> {
    return new Promise((resolve, reject) => {
      const callId = ++this.#lastCallId;
      const timer = this.#clock.after(deadlineMs(tokens) * (this.#calls.size + 1), () =>
        this.#link.drop(new TitanError("unavailable", `worker ${this.#link.worker.name} did not answer in time`)),
      );
      this.#calls.set(callId, (outcome) => {
        timer.cancel();
        this.#calls.delete(callId);
        outcome instanceof Error ? reject(outcome) : resolve(outcome);
      });
      send({ callId, changes: this.#changes.splice(0) });
    });
  }

  receive(reply: Reply): void {
    const { callId, errorCode, errorMessage } = reply;
    const code = errorCode === "context_length_exceeded" ? errorCode : "not_found";
    this.#calls.get(callId)?.(errorCode ? new TitanError(code, errorMessage) : reply);
  }

  /** The worker has come or gone, and its cache is of no use either way. */
  endCalls(): void {
    this.#changes = [];
    for (const end of this.#calls.values()) end(new CacheLost());
  }
}
