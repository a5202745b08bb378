import { TitanError, toTitanError } from "../../core/errors.js";
import type { StepResult } from "../../native/engine.js";
import type { LoadedModel } from "../inference/loaded-model.js";
import { checkFits } from "../inference/prompt.js";
import { CacheLost, type Prefix, type Sequence } from "../inference/sequences.js";
import type { Answer } from "../inference/speculation/drafter.js";
import { type TimeSplit, timeSplit, type Usage, usageSince } from "../inference/usage.js";
import { type Batch, type CompletedStep, planBatch, StepsInFlight } from "./batch.js";
import { KvBudget } from "./kv-budget.js";
import { Pacer } from "./pacer.js";
import { Request, type RequestOptions, type RequestResult } from "./request.js";

/** What a scheduler has done so far. */
class Tally {
  /** Prompt tokens that were computed, and those that were reused. */
  promptTokens = 0;
  cachedTokens = 0;
  answerTokens = 0;
  /** The tokens that speculation drafted, and those of them that were right. */
  draftedTokens = 0;
  acceptedTokens = 0;
  /** The steps with no prompt in them, and where their time went. */
  decodeSteps = 0;
  readonly decodeTime: TimeSplit = { denseMs: 0, expertMs: 0, diskWaitMs: 0, networkWaitMs: 0 };

  addStep(promptTokens: number, usage: Usage): void {
    this.promptTokens += promptTokens;
    this.draftedTokens += usage.drafted;
    this.acceptedTokens += usage.accepted;
    if (promptTokens > 0) return;
    this.decodeSteps++;
    for (const [part, ms] of Object.entries(timeSplit(usage))) this.decodeTime[part as keyof TimeSplit] += ms;
  }
}

const schedulers = new WeakMap<LoadedModel, Scheduler>();

/** The one loop that generates: it answers many prompts at once on one model, by continuous batching. */
export class Scheduler {
  readonly tally = new Tally();
  readonly #model: LoadedModel;
  readonly #budget: KvBudget;
  readonly #pacer: Pacer;
  readonly #steps: StepsInFlight;
  /** Both are oldest first. Those that are admitted have a sequence. */
  readonly #queued = new Set<Request>();
  #admitted: Request[] = [];
  #totals: Usage;
  #looping = false;

  /** It must have the model's sequences to itself, so callers that do not know of each other use `Scheduler.of`. */
  constructor(model: LoadedModel) {
    this.#model = model;
    this.#budget = new KvBudget(model.sequences, model.plan.context.contextTokens);
    this.#pacer = new Pacer(model.plan.context.chunkTokens);
    this.#steps = new StepsInFlight(model);
    this.#totals = model.usage();
    schedulers.set(model, this);
  }

  static of(model: LoadedModel): Scheduler {
    return schedulers.get(model) ?? new Scheduler(model);
  }

  async #loop(): Promise<void> {
    this.#looping = true;
    while (this.#dropEnded()) {
      try {
        const ended = this.#steps.takeEnded();
        if (ended && "error" in ended) this.#blame(ended.batch, ended.error);
        else if (ended) this.#record(ended);
        else if (this.#model.sequences.needsReset) await this.#resetWhenIdle();
        else if (!(await this.#launch())) await this.#steps.wait();
      } catch (error) {
        // Only the engine's bookkeeping throws here, and then it can serve nobody.
        for (const request of this.requests) request.fail(toTitanError(error));
        await this.#steps.wait();
      }
    }
    this.#looping = false;
  }

  /** Starts a step, if the model can take one more and there is work for it. */
  async #launch(): Promise<boolean> {
    if (this.#steps.count >= this.#model.maxStepsInFlight) return false;
    await this.#admit();
    const batch = planBatch(this.#admitted, this.#pacer, this.#model.maxStepsInFlight);
    if (batch.tokens === 0 || !(await this.#budget.makeRoom(batch.tokens, this.#admitted))) return false;
    this.#steps.launch(await this.#withDrafts(batch));
    return true;
  }

  #record({ batch, result, totals }: CompletedStep): void {
    const { items, promptTokens, answers, proposal } = batch;
    const usage = usageSince(totals, this.#totals);
    this.#totals = totals;
    const diskWaitMs = Math.max(...usage.nodes.map(({ stallMs }) => stallMs));
    this.#pacer.record({ promptTokens, answers, elapsedMs: result.elapsedMs, diskWaitMs });
    this.tally.addStep(promptTokens, usage);
    proposal?.settle(result);
    for (const [at, { request }] of items.entries()) this.#takeTokens(request, result, at);
  }

  /** Rejects with the signal's reason as soon as it aborts. The caller bounds the queue. */
  async submit(options: RequestOptions): Promise<RequestResult> {
    const { prompt, signal } = options;
    const { plan, environment } = this.#model;
    signal?.throwIfAborted();
    if (prompt.length === 0) throw new TitanError("invalid_input", "the prompt is empty", { hint: "Give some text." });
    checkFits(prompt.length, plan.context.contextTokens, plan.layout.contextLength);
    const request = new Request(options, environment.clock);
    const leave = (): void => {
      request.fail(signal?.reason);
      this.#steps.cancelAbandoned();
    };
    signal?.addEventListener("abort", leave);
    this.#queued.add(request);
    if (this.#looping) this.#steps.wake();
    else void this.#loop();
    return request.result.finally(() => signal?.removeEventListener("abort", leave));
  }

  /** Those that have not ended, the admitted ones first. */
  get requests(): readonly Request[] {
    return [...this.#admitted, ...this.#queued].filter(({ ended }) => !ended);
  }

  /** Says whether any request is left. */
  #dropEnded(): boolean {
    const isOver = ({ ended, stepping }: Request): boolean => ended && !stepping;
    for (const { sequence } of this.#admitted.filter(isOver)) this.#model.sequences.release(sequence as Sequence);
    this.#admitted = this.#admitted.filter((request) => !isOver(request));
    for (const request of this.#queued) if (request.ended) this.#queued.delete(request);
    return this.#admitted.length + this.#queued.size > 0;
  }

  /** A stage was lost or has returned. Each request still has its tokens, and is admitted again as if it were new. */
  async #resetWhenIdle(): Promise<void> {
    if (this.#steps.count > 0) return this.#steps.wait();
    for (const request of this.#admitted) request.pause();
    await this.#model.sequences.reset();
  }

  /** The paused and then the queued, those that arrive meanwhile included. */
  *#waiting(): Generator<Request> {
    yield* this.#admitted.filter(({ state }) => state === "paused");
    yield* this.#queued;
  }

  /** In order of arrival, so that small requests cannot keep a large one out. */
  async #admit(): Promise<void> {
    for (const request of this.#waiting()) {
      if (request.stepping || (!request.sequence && this.#model.sequences.idle.length === 0)) return;
      const prefix = this.#budget.prefixFor(request);
      if (request.ended || this.#budget.gainsByWaiting(request, prefix, this.#admitted)) continue;
      if (!this.#budget.fits(request, prefix, this.#admitted)) return;
      // A model that cannot roll back may keep less of the prefix than was counted on.
      const kept = await this.#prepare(request, prefix);
      if (!this.#budget.fits(request, kept, this.#admitted)) return;
      request.run();
    }
  }

  /** Gives a request a sequence that holds the prefix, or as much of it as can be had. */
  async #prepare(request: Request, prefix: Prefix): Promise<Prefix> {
    const { sequences, engine } = this.#model;
    const { prompt, sampling = {} } = request.options;
    const isNew = !request.sequence;
    const sequence = request.sequence ?? sequences.claim(prompt, prefix);
    if (isNew) {
      request.admit(sequence);
      this.#queued.delete(request);
      this.#admitted.push(request);
    }
    const length = await sequences.copy(prefix.length > 0 ? prefix.source.id : sequence.id, sequence.id, prefix.length);
    if (isNew)
      await engine.setSampler(sequence.id, sampling, prompt).catch((error) => request.fail(toTitanError(error)));
    return { source: sequence, length };
  }

  /** A step gets no drafts if a prompt's time would be taken for theirs, or if it is being tried again. */
  async #withDrafts(batch: Batch): Promise<Batch> {
    const { speculator } = this.#model;
    const requests = batch.items.map(({ request }) => request);
    if (!speculator || batch.promptTokens > 0 || this.#steps.reading || requests.some(({ suspect }) => suspect)) {
      return batch;
    }
    const answerOf = ({ sequence, tokens }: Request): Answer => ({ sequence: (sequence as Sequence).id, tokens });
    const underWay = this.#admitted.filter(
      (one) => requests.includes(one) || (one.state === "running" && one.decoding),
    );
    const proposal = await speculator.propose({
      asking: requests.map((request) => ({ answer: answerOf(request), limit: request.tokensLeft - 1 })),
      all: underWay.map(answerOf),
      room: this.#budget.spare(batch.tokens),
    });
    const items = batch.items.map((item, at) => ({ ...item, draft: proposal.drafts[at] }));
    return { ...batch, items, tokens: batch.tokens + proposal.drafts.flat().length, proposal };
  }

  /** A request fails only in a step of its own, and only at the second try. A lost cache is nobody's fault. */
  #blame({ items }: Batch, error: unknown): void {
    if (error instanceof CacheLost) return;
    for (const { request } of items) {
      if (request.suspect) request.fail(toTitanError(error));
      request.suspect = true;
    }
  }

  #takeTokens(request: Request, { sampled, odds, failures, accepted }: StepResult, at: number): void {
    const { engine, plan } = this.#model;
    const token = sampled[at] ?? -1;
    const drawn = [...(accepted[at] ?? []), ...(token < 0 ? [] : [{ token, odds: odds[at] ?? [] }])];
    let taken = 0;
    request.suspect = false;
    try {
      for (const one of drawn) {
        if (request.ended) break;
        if (request.answerTokens === 0) this.tally.cachedTokens += request.cachedTokens;
        const finish = request.take(one, engine.endsGeneration(one.token), plan.context.contextTokens);
        taken++;
        if (finish !== "end") this.tally.answerTokens++;
        if (finish) request.finish(finish);
      }
      if (taken > 0) request.options.onStep?.(taken, this.#totals);
      if (failures[at]) throw new TitanError("invalid_input", `the answer cannot go on: ${failures[at]}`);
    } catch (error) {
      request.fail(error);
    }
  }
}
