import { TitanError, toTitanError } from "../../core/errors.js";
import type { Drawn } from "../../native/chat.js";
import type { StepEntry, StepResult } from "../../native/engine.js";
import type { LoadedModel } from "../inference/loaded-model.js";
import { checkFits } from "../inference/prompt.js";
import type { Answer } from "../inference/speculation/drafter.js";
import { type Batch, planBatch } from "./batch.js";
import { Job, type JobRequest, type JobResult } from "./job.js";
import { type Landed, Lanes } from "./lanes.js";
import { Pacer } from "./pacer.js";
import { Room } from "./room.js";
import { type Sequence, Sequences } from "./sequences.js";
import { Tally } from "./tally.js";

export type { JobRequest, JobResult };

/** Continuous batching: answers many prompts at once on one model, whose sequences it must have to itself. */
export class Scheduler {
  readonly tally = new Tally();
  readonly #model: LoadedModel;
  readonly #sequences: Sequences;
  readonly #room: Room;
  readonly #pacer: Pacer;
  readonly #lanes: Lanes;
  /** Both are oldest first. */
  #queued: Job[] = [];
  #running: Job[] = [];
  #looping = false;

  constructor(model: LoadedModel) {
    const { sequences, contextTokens, chunkTokens } = model.plan.context;
    this.#model = model;
    this.#sequences = new Sequences(model.engine, sequences);
    this.#room = new Room(this.#sequences, contextTokens);
    this.#pacer = new Pacer(chunkTokens);
    this.#lanes = new Lanes(model);
  }

  /** The jobs that have not ended, the running ones first. */
  get jobs(): readonly Job[] {
    return [...this.#running, ...this.#queued].filter(({ ended }) => !ended);
  }

  /** Tokens in the context, those kept for reuse included. */
  get heldTokens(): number {
    return this.#sequences.usedCells;
  }

  /** Rejects with the signal's reason as soon as it aborts. The caller bounds the queue. */
  async submit(request: JobRequest): Promise<JobResult> {
    const { prompt, signal } = request;
    const { context, layout } = this.#model.plan;
    signal?.throwIfAborted();
    if (prompt.length === 0) throw new TitanError("invalid_input", "the prompt is empty", { hint: "Give some text." });
    checkFits(prompt.length, context.contextTokens, layout.contextLength);
    const job = new Job(request);
    const leave = (): void => {
      job.fail(signal?.reason);
      this.#lanes.cancelAbandoned();
    };
    signal?.addEventListener("abort", leave);
    this.#queued.push(job);
    if (this.#looping) this.#lanes.wake();
    else void this.#loop();
    return job.result.finally(() => signal?.removeEventListener("abort", leave));
  }

  async #loop(): Promise<void> {
    this.#looping = true;
    while (this.#sweep()) {
      try {
        const landed = this.#lanes.take();
        if (landed) await this.#record(landed);
        else if (!(await this.#launch())) await this.#lanes.wait();
      } catch (error) {
        // Only the engine's bookkeeping throws here, and then it can serve nobody.
        for (const job of this.jobs) job.fail(toTitanError(error));
        await this.#lanes.wait();
      }
    }
    this.#looping = false;
  }

  /** Starts a step, if there is a free lane and work for it. */
  async #launch(): Promise<boolean> {
    if (!this.#lanes.hasRoom) return false;
    await this.#admit();
    const batch = planBatch(this.#running, this.#pacer, this.#model.lanes);
    if (batch.tokens === 0 || !(await this.#room.clear(batch.tokens + this.#lanes.tokens, this.#running))) return false;
    this.#lanes.launch(await this.#withDrafts(batch));
    this.#lanes.cancelAbandoned();
    return true;
  }

  /** A prompt would hide what the guesses cost, and a step that is being tried again must be plain. */
  async #withDrafts(batch: Batch): Promise<Batch> {
    const { speculator } = this.#model;
    const { shares, promptTokens } = batch;
    if (!speculator || promptTokens > 0 || this.#lanes.reading || shares.some(({ job }) => job.suspect)) return batch;
    const answerOf = ({ sequence, tokens }: Job): Answer => ({ sequence: (sequence as Sequence).id, tokens });
    const proposal = await speculator.propose({
      asking: shares.map(({ job }) => ({ answer: answerOf(job), limit: job.tokensLeft - 1 })),
      all: this.#running
        .filter((job) => shares.some((share) => share.job === job) || (job.decoding && !job.paused && !job.ended))
        .map(answerOf),
      room: this.#room.spare(batch.tokens + this.#lanes.tokens),
    });
    return {
      ...batch,
      shares: shares.map((share, at) => ({ ...share, draft: proposal.drafts[at] })),
      tokens: batch.tokens + proposal.drafts.flat().length,
      proposal,
    };
  }

  /** Drops the jobs that have ended, and says whether any is left. */
  #sweep(): boolean {
    const isOver = ({ ended, stepping }: Job): boolean => ended && !stepping;
    for (const job of this.#running.filter(isOver)) this.#sequences.release(job.sequence as Sequence);
    this.#running = this.#running.filter((job) => !isOver(job));
    this.#queued = this.#queued.filter(({ ended }) => !ended);
    return this.#running.length + this.#queued.length > 0;
  }

  /** In order of arrival, so that small jobs cannot keep a large one out. */
  async #admit(): Promise<void> {
    for (const job of this.#running.filter(({ paused }) => paused)) {
      if (!this.#room.fits(job, this.#running)) return;
      job.paused = false;
    }
    for (const job of this.#queued) {
      if (this.#sequences.idle.length === 0) break;
      if (job.ended || this.#room.gainsByWaiting(job, this.#running)) continue;
      if (!this.#room.fits(job, this.#running)) break;
      const { prompt, sampling = {}, reuse = true } = job.request;
      const sequence = await this.#sequences.claim(prompt, reuse);
      job.admit(sequence);
      this.#queued = this.#queued.filter((other) => other !== job);
      this.#running.push(job);
      this.tally.cachedTokens += job.cachedTokens;
      await this.#model.engine
        .setSampler(sequence.id, sampling, prompt)
        .catch((error) => job.fail(toTitanError(error)));
    }
  }

  async #record(landed: Landed): Promise<void> {
    const { shares, promptTokens, answers, proposal } = landed.batch;
    const jobs = shares.map(({ job }) => job);
    if ("error" in landed) return this.#recover(jobs, landed.error);
    const { entries, result, usage } = landed;
    const diskWaitMs = Math.max(...usage.nodes.map(({ stallMs }) => stallMs));
    this.#pacer.record({ promptTokens, answers, elapsedMs: result.elapsedMs, diskWaitMs });
    proposal?.settle(result);
    this.tally.addStep(promptTokens, usage);
    for (const [at, job] of jobs.entries()) this.#advance(job, entries[at] as StepEntry, result, at);
  }

  /** A job fails only in a step of its own, and only at the second try. */
  async #recover(jobs: Job[], error: unknown): Promise<void> {
    for (const job of jobs) {
      if (job.suspect) job.fail(toTitanError(error));
      job.suspect = true;
      const sequence = job.sequence as Sequence;
      await this.#sequences.trim(sequence, sequence.tokens.length);
    }
  }

  #advance(job: Job, entry: StepEntry, { sampled, odds, failures, accepted }: StepResult, at: number): void {
    const { tokens, drafted = 0 } = entry;
    const right = accepted[at] ?? [];
    job.suspect = false;
    this.#sequences.append(job.sequence as Sequence, tokens.slice(0, tokens.length - drafted + right.length));
    try {
      for (const drawn of right) if (!job.ended) this.#take(job, drawn);
      if (job.ended || !entry.sample) return;
      if (failures[at]) throw new TitanError("invalid_input", `the answer cannot go on: ${failures[at]}`);
      this.#take(job, { token: sampled[at] as number, odds: odds[at] ?? [] });
    } catch (error) {
      job.fail(error);
    }
  }

  #take(job: Job, { token, odds }: Drawn): void {
    const { engine, plan } = this.#model;
    const finish = job.take(token, odds, engine.endsGeneration(token), plan.context.contextTokens);
    if (finish !== "end") this.tally.answerTokens++;
    if (finish) job.finish(finish);
  }
}
