# A coding agent's conversation: a first prompt of about 16,000 tokens, ten turns that each add about 500, and a retry.
# The files in it are excerpts of Titan 0.1.0. They are only text to read: leave them, so that results stay comparable.
version: 1
template: chat
output_lengths: [200]
families:
  agent:
    heldout:
      - - role: system
          content: |
            You are a coding agent in a TypeScript repository. Read the files that you are given before you answer.
            Make the smallest change that works, keep to the style around it, and say what you could not check.
        - |
          Requests should have a priority, so that a short interactive one need not wait behind a batch job. Plan the change.

          <file path="coordinator/scheduling/scheduler.ts">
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
          </file>
          <file path="coordinator/scheduling/job.ts">
          import type { Sampling, TokenOdds } from "../../native/chat.js";
          import type { Sequence } from "./sequences.js";

          export interface JobRequest {
            prompt: number[];
            /** Without it, the answer ends when the model ends it or it fills the context. */
            maxTokens?: number | undefined;
            sampling?: Sampling | undefined;
            /** Goes on past the model's end token, so that a benchmark gets the length that it asked for. */
            ignoreEnd?: boolean | undefined;
            /** False computes the whole prompt, whatever the context holds. */
            reuse?: boolean | undefined;
            /** Names it for those who list `Scheduler.jobs`. */
            label?: string | undefined;
            signal?: AbortSignal | undefined;
            /** Gets each token but the model's end token. Returning "stop" ends the answer. */
            onToken?: ((token: number, odds: TokenOdds[]) => unknown) | undefined;
          }

          export type Finish = "end" | "stop" | "length" | "context";

          export interface JobResult {
            finish: Finish;
            promptTokens: number;
            /** Those of the prompt that the context held already. */
            cachedTokens: number;
            /** Without the model's end token. */
            answerTokens: number;
            /** From submission until admission and until the first token, and from then until the last. */
            queuedMs: number;
            firstTokenMs: number;
            decodeMs: number;
          }

          /** The part of the context that admission sets aside for an answer. A longer answer may pause younger ones. */
          const ANSWER_HEADROOM = 256;

          /** One request on its way through the scheduler. */
          export class Job {
            readonly request: JobRequest;
            /** The prompt and the answer so far. The sequence holds a prefix of them. */
            readonly tokens: number[];
            readonly result: Promise<JobResult>;
            readonly submittedAtMs = performance.now();
            /** Absent while it is queued. */
            sequence: Sequence | undefined;
            cachedTokens = 0;
            /** It gave up part of the context to an older job, and will compute that part again. */
            paused = false;
            /** Its last step failed, so the next is its own, to find out whose fault that was. */
            suspect = false;
            /** Whether it is in a step that is in flight, and when its last one ended. */
            stepping = false;
            steppedAtMs = 0;
            ended = false;
            #admittedAtMs = 0;
            #firstTokenAtMs: number | undefined;
            #resolve!: (result: JobResult) => void;
            #reject!: (error: unknown) => void;

            constructor(request: JobRequest) {
              this.request = request;
              this.tokens = [...request.prompt];
              this.result = new Promise((resolve, reject) => {
                this.#resolve = resolve;
                this.#reject = reject;
              });
            }

            get answerTokens(): number {
              return this.tokens.length - this.request.prompt.length;
            }

            /** Tokens to compute before the next can be sampled. */
            get pending(): number {
              return this.tokens.length - (this.sequence?.tokens.length ?? 0);
            }

            get decoding(): boolean {
              return this.answerTokens > 0 && this.pending === 1;
            }

            /** The most tokens that the answer may still have. */
            get tokensLeft(): number {
              return (this.request.maxTokens ?? Infinity) - this.answerTokens;
            }

            /** The context that it is expected to take, beyond what its sequence holds. */
            get wantedTokens(): number {
              return this.pending + Math.min(ANSWER_HEADROOM, this.tokensLeft - 1);
            }

            admit(sequence: Sequence): void {
              this.sequence = sequence;
              this.cachedTokens = sequence.tokens.length;
              this.#admittedAtMs = performance.now();
            }

            /** Records a token of the answer, and says whether that is the last. */
            take(token: number, odds: TokenOdds[], isEnd: boolean, contextTokens: number): Finish | undefined {
              const { ignoreEnd, onToken, maxTokens = Infinity } = this.request;
              this.#firstTokenAtMs ??= performance.now();
              if (isEnd && !ignoreEnd) return "end";
              this.tokens.push(token);
              if (onToken?.(token, odds) === "stop") return "stop";
              if (this.answerTokens >= maxTokens) return "length";
              return this.tokens.length > contextTokens ? "context" : undefined;
            }

            finish(finish: Finish): void {
              const nowMs = performance.now();
              const firstMs = this.#firstTokenAtMs ?? nowMs;
              this.ended = true;
              this.#resolve({
                finish,
                promptTokens: this.request.prompt.length,
                cachedTokens: this.cachedTokens,
                answerTokens: this.answerTokens,
                queuedMs: this.#admittedAtMs - this.submittedAtMs,
                firstTokenMs: firstMs - this.submittedAtMs,
                decodeMs: nowMs - firstMs,
              });
            }

            fail(error: unknown): void {
              this.ended = true;
              this.#reject(error);
            }
          }
          </file>
          <file path="coordinator/scheduling/batch.ts">
          import type { StepEntry } from "../../native/engine.js";
          import type { Proposal } from "../inference/speculation/speculator.js";
          import type { Job } from "./job.js";
          import type { Pacer } from "./pacer.js";
          import type { Sequence } from "./sequences.js";

          interface Share {
            job: Job;
            /** The next of its pending tokens. */
            count: number;
            /** Guesses at the tokens after those. */
            draft?: number[] | undefined;
          }

          export interface Batch {
            shares: Share[];
            /** All its tokens, and those of them that belong to prompts. */
            tokens: number;
            promptTokens: number;
            /** The answers that were under way, in this lane or another. */
            answers: number;
            /** Where the guesses came from. */
            proposal?: Proposal;
          }

          /** The oldest prompt is sure of half the budget. The rest goes to the shortest, so that none waits for a long one. */
          function sharePrompts(prompts: Job[], budget: number): Share[] {
            const shares = prompts.map((job, at) => ({ job, count: at > 0 ? 0 : Math.min(job.pending, Math.ceil(budget / 2)) }));
            let left = budget - (shares[0]?.count ?? 0);
            for (const share of shares.toSorted((a, b) => a.job.pending - b.job.pending)) {
              const more = Math.min(left, share.job.pending - share.count);
              share.count += more;
              left -= more;
            }
            return shares.filter(({ count }) => count > 0);
          }

          /** What the next step computes: a token of each answer in its lane, and some of the prompts. `running` is oldest first. */
          export function planBatch(running: Job[], pacer: Pacer, lanes: number): Batch {
            const active = running.filter(({ paused, ended }) => !paused && !ended);
            const suspect = active.find((job) => job.suspect && !job.stepping);
            const jobs = suspect ? [suspect] : active;
            const answers = jobs.filter(({ decoding }) => decoding);
            const nextTokens = answers
              .filter(({ stepping }) => !stepping)
              .sort((a, b) => a.steppedAtMs - b.steppedAtMs)
              .slice(0, Math.ceil(answers.length / lanes))
              .map((job) => ({ job, count: 1 }));
            const reading = jobs.filter(({ decoding, stepping }) => !decoding && !stepping);
            const prompts = sharePrompts(reading, pacer.promptBudget(answers.length));
            const promptTokens = prompts.reduce((sum, { count }) => sum + count, 0);
            const tokens = nextTokens.length + promptTokens;
            return { shares: [...nextTokens, ...prompts], tokens, promptTokens, answers: answers.length };
          }

          export function entryOf({ job, count, draft = [] }: Share): StepEntry {
            const { id, tokens: held } = job.sequence as Sequence;
            const sample = count === job.pending;
            const tokens = [...job.tokens.slice(held.length, held.length + count), ...draft];
            return {
              sequence: id,
              position: held.length,
              tokens,
              outputs: sample ? 1 + draft.length : 0,
              sample,
              drafted: draft.length,
            };
          }
          </file>
          <file path="coordinator/scheduling/sequences.ts">
          import type { Engine } from "../../native/engine.js";

          /** One of the engine's sequences, as the scheduler knows it. */
          export interface Sequence {
            readonly id: number;
            tokens: number[];
            /** A number for the KV cell of each token. Sequences that share a prefix by `copy` have the same numbers there. */
            cells: number[];
            busy: boolean;
            /** The length of its last job's prompt, and when that job ended. */
            promptTokens: number;
            releasedAt: number;
          }

          /** A chat's next turn repeats the last prompt but for, at most, the tokens that opened the answer. */
          const OPENING_TOKENS = 8;

          export function commonPrefix(a: readonly number[], b: readonly number[]): number {
            let length = 0;
            while (length < a.length && a[length] === b[length]) length++;
            return length;
          }

          /** A cell is shared only if all before it are, so a binary search finds the last. */
          function sharedCells(a: Sequence, b: Sequence): number {
            let [low, high] = [0, Math.min(a.cells.length, b.cells.length)];
            while (low < high) {
              const middle = (low + high) >> 1;
              if (a.cells[middle] === b.cells[middle]) low = middle + 1;
              else high = middle;
            }
            return low;
          }

          function countCells(sequences: Sequence[]): number {
            const own = (sequence: Sequence, at: number): number =>
              sequence.cells.length - Math.max(0, ...sequences.slice(0, at).map((other) => sharedCells(sequence, other)));
            return sequences.reduce((sum, sequence, at) => sum + own(sequence, at), 0);
          }

          /** The sequences that share the context. An idle one keeps its tokens for reuse until their room is needed. */
          export class Sequences {
            readonly #engine: Pick<Engine, "rollback" | "copy">;
            readonly #all: Sequence[];
            #clock = 0;
            #nextCell = 0;

            constructor(engine: Pick<Engine, "rollback" | "copy">, count: number) {
              this.#engine = engine;
              const empty = { busy: false, promptTokens: 0, releasedAt: 0 };
              this.#all = Array.from({ length: count }, (_, id) => ({ id, tokens: [], cells: [], ...empty }));
            }

            get usedCells(): number {
              return countCells(this.#all);
            }

            get busyCells(): number {
              return countCells(this.#all.filter(({ busy }) => busy));
            }

            /** The least recently used first. */
            get idle(): Sequence[] {
              return this.#all.filter(({ busy }) => !busy).sort((a, b) => a.releasedAt - b.releasedAt);
            }

            /** The sequence that holds the most of a prompt, short of its last token, whose logits are needed. */
            closest(prompt: number[]): { source: Sequence; common: number } {
              const matches = this.#all.map((source) => ({
                source,
                common: Math.min(commonPrefix(source.tokens, prompt), prompt.length - 1),
              }));
              return matches.reduce((best, match) => (match.common > best.common ? match : best));
            }

            /** Takes an idle sequence, and leaves in it as much of the prompt as any sequence held. */
            async claim(prompt: number[], reuse: boolean): Promise<Sequence> {
              const { source, common: found } = this.closest(prompt);
              const common = reuse ? found : 0;
              const continues = !source.busy && common > 0 && common >= source.promptTokens - OPENING_TOKENS;
              const sequence = continues ? source : (this.idle[0] as Sequence);
              if (sequence === source || common === 0) await this.trim(sequence, common);
              else {
                const kept = await this.#engine.copy(source.id, sequence.id, common);
                sequence.tokens = source.tokens.slice(0, kept);
                sequence.cells = source.cells.slice(0, kept);
              }
              sequence.busy = true;
              sequence.promptTokens = prompt.length;
              return sequence;
            }

            release(sequence: Sequence): void {
              sequence.busy = false;
              sequence.releasedAt = ++this.#clock;
            }

            append(sequence: Sequence, tokens: number[]): void {
              for (const token of tokens) {
                sequence.tokens.push(token);
                sequence.cells.push(this.#nextCell++);
              }
            }

            /** Leaves at most `length` tokens. Some models can only forget everything. */
            async trim(sequence: Sequence, length: number): Promise<void> {
              const kept = await this.#engine.rollback(sequence.id, Math.max(0, length));
              sequence.tokens.length = kept;
              sequence.cells.length = kept;
            }
          }
          </file>
          <file path="coordinator/scheduling/room.ts">
          import type { Job } from "./job.js";
          import { commonPrefix, type Sequence, type Sequences } from "./sequences.js";

          /** Waiting for another job to compute a shared prefix is worth it from this length on. */
          const WORTH_SHARING = 64;
          /** Sequences give up their room from the end, this much at a time, so that most of a prefix survives. */
          const TRIM_TOKENS = 128;

          /** Decides who gets the context's memory: running jobs by age, then new ones, then what is kept for reuse. */
          export class Room {
            readonly #sequences: Sequences;
            readonly #contextTokens: number;

            constructor(sequences: Sequences, contextTokens: number) {
              this.#sequences = sequences;
              this.#contextTokens = contextTokens;
            }

            /** Whether a queued or paused job fits beside those that run. Alone, it always does. */
            fits(job: Job, running: Job[]): boolean {
              const active = running.filter(({ paused }) => !paused);
              if (active.length === 0) return true;
              const closest = job.sequence || job.request.reuse === false ? undefined : this.#sequences.closest(job.tokens);
              const shared = closest?.source.busy ? closest.common : 0;
              const promised = active.reduce((sum, other) => sum + other.wantedTokens, 0);
              return this.#sequences.busyCells + promised + job.wantedTokens - shared <= this.#contextTokens;
            }

            /** Whether a running job is about to compute a good deal of this one's prompt. */
            gainsByWaiting(job: Job, running: Job[]): boolean {
              const reading = running.filter(({ answerTokens }) => answerTokens === 0);
              if (job.request.reuse === false || reading.length === 0) return false;
              const { common } = this.#sequences.closest(job.tokens);
              const shared = Math.max(...reading.map((other) => commonPrefix(other.tokens, job.tokens)));
              return Math.min(shared, job.tokens.length - 1) > Math.max(common, WORTH_SHARING);
            }

            /** What is free once `tokens` more are in the context. Guesses get no more than that. */
            spare(tokens: number): number {
              return this.#contextTokens - this.#sequences.usedCells - tokens;
            }

            /** Frees room for more tokens. If that takes pausing a job, it says false, and the step must be planned anew. */
            async clear(tokens: number, running: Job[]): Promise<boolean> {
              const sequences = this.#sequences;
              const lacking = (): number => -this.spare(tokens);
              const cutBack = (sequence: Sequence): Promise<void> =>
                sequences.trim(sequence, sequence.tokens.length - Math.max(TRIM_TOKENS, lacking()));
              while (lacking() > 0) {
                const idle = sequences.idle.find((sequence) => sequence.tokens.length > 0);
                if (idle) {
                  await cutBack(idle);
                  continue;
                }
                const youngest = running.findLast((job) => !job.paused || job.stepping || job.sequence?.tokens.length) as Job;
                youngest.paused = true;
                if (!youngest.stepping) await cutBack(youngest.sequence as Sequence);
                return false;
              }
              return true;
            }
          }
          </file>
          <file path="coordinator/scheduling/lanes.ts">
          import { setImmediate } from "node:timers/promises";
          import type { StepEntry, StepResult } from "../../native/engine.js";
          import type { LoadedModel } from "../inference/loaded-model.js";
          import { type Usage, usageSince } from "../inference/usage.js";
          import { type Batch, entryOf } from "./batch.js";

          /** A step that has ended. `usage` is what the model has done since the one before it ended. */
          export type Landed = { batch: Batch; entries: StepEntry[] } & (
            | { result: StepResult; usage: Usage }
            | { error: unknown }
          );

          /** The steps in flight. A model has one lane, or one for each pipeline stage, so that all its nodes can work at once. */
          export class Lanes {
            readonly #model: LoadedModel;
            readonly #flying = new Map<Batch, AbortController>();
            readonly #landed: Landed[] = [];
            #usage: Usage;
            #wake: (() => void) | undefined;

            constructor(model: LoadedModel) {
              this.#model = model;
              this.#usage = model.usage();
            }

            get hasRoom(): boolean {
              return this.#flying.size < this.#model.lanes;
            }

            /** Those of the steps in flight, which no sequence counts yet. */
            get tokens(): number {
              return [...this.#flying.keys()].reduce((sum, batch) => sum + batch.tokens, 0);
            }

            /** Whether a step in flight holds part of a prompt. */
            get reading(): boolean {
              return [...this.#flying.keys()].some(({ promptTokens }) => promptTokens > 0);
            }

            launch(batch: Batch): void {
              const controller = new AbortController();
              const entries = batch.shares.map(entryOf);
              this.#flying.set(batch, controller);
              for (const { job } of batch.shares) job.stepping = true;
              const stepping = this.#model
                .step(entries, { signal: controller.signal, pieceTokens: batch.proposal?.pieceTokens })
                .then((result) => ({ result, usage: this.#usageSinceLast() }))
                .catch((error: unknown) => ({ error }));
              // Node takes an addon's results ahead of sockets and timers, so quick steps alone would starve those.
              void Promise.all([stepping, setImmediate()]).then(([outcome]) => {
                this.#landed.push({ batch, entries, ...outcome });
                this.wake();
              });
            }

            /** Interrupts the steps that nobody waits for any more. */
            cancelAbandoned(): void {
              for (const [{ shares }, controller] of this.#flying) if (shares.every(({ job }) => job.ended)) controller.abort();
            }

            /** Frees the lane of a step that has ended, if there is one. */
            take(): Landed | undefined {
              const landed = this.#landed.shift();
              if (!landed) return undefined;
              const nowMs = performance.now();
              this.#flying.delete(landed.batch);
              for (const { job } of landed.batch.shares) Object.assign(job, { stepping: false, steppedAtMs: nowMs });
              return landed;
            }

            /** Waits until a step ends or `wake` is called. With none in flight, it does not wait. */
            async wait(): Promise<void> {
              if (this.#flying.size === 0 || this.#landed.length > 0) return;
              await new Promise<void>((resolve) => {
                this.#wake = resolve;
              });
            }

            wake(): void {
              this.#wake?.();
            }

            #usageSinceLast(): Usage {
              const before = this.#usage;
              this.#usage = this.#model.usage();
              return usageSince(this.#usage, before);
            }
          }
          </file>
          <file path="coordinator/scheduling/pacer.ts">
          /** The pause that a running answer may see while a prompt is read: this long, or this many of its usual steps. */
          const PAUSE_MS = 250;
          const PAUSE_STEPS = 4;
          const MIN_CHUNK = 16;
          /** After a step with a prompt in it, answers get this share of its time for steps of their own. */
          const ANSWER_TIME_SHARE = 0.5;
          /** Each chunk reads the experts from disk again, so it may compute for this many times its wait for them. */
          const DISK_WAITS = 2;

          export interface StepTiming {
            promptTokens: number;
            answers: number;
            elapsedMs: number;
            diskWaitMs: number;
          }

          /**
           * Shares time between prompts and running answers. The answers also get steps with no prompt in them, since the
           * expert caches learn what to keep only from those.
           */
          export class Pacer {
            readonly #maxChunk: number;
            #chunk = 2 * MIN_CHUNK;
            #decodeMs = 0;
            #owedMs = 0;

            constructor(maxChunk: number) {
              this.#maxChunk = maxChunk;
            }

            /** The prompt tokens that the next step may hold, beside a token for each of `answers`. */
            promptBudget(answers: number): number {
              if (answers === 0) return this.#maxChunk;
              return this.#owedMs > 0 ? 0 : Math.min(this.#chunk, this.#maxChunk - answers);
            }

            record({ promptTokens, answers, elapsedMs, diskWaitMs }: StepTiming): void {
              if (promptTokens === 0) {
                this.#decodeMs = elapsedMs;
                this.#owedMs -= elapsedMs;
                return;
              }
              this.#owedMs = answers > 0 ? elapsedMs * ANSWER_TIME_SHARE : 0;
              const targetMs = Math.max(PAUSE_MS, PAUSE_STEPS * this.#decodeMs, DISK_WAITS * diskWaitMs);
              const computeMs = Math.max(1, elapsedMs - diskWaitMs);
              const fitting = Math.floor((promptTokens * targetMs) / computeMs);
              // A short prompt that was quick says nothing against a larger chunk.
              const chunk = computeMs > targetMs ? fitting : Math.max(this.#chunk, fitting);
              this.#chunk = Math.min(this.#maxChunk, Math.max(MIN_CHUNK, chunk));
            }
          }
          </file>
          <file path="coordinator/scheduling/tally.ts">
          import { type TimeSplit, timeSplit, type Usage } from "../inference/usage.js";

          /** What a scheduler has done so far. */
          export class Tally {
            /** Prompt tokens that were computed, and those that were reused. */
            promptTokens = 0;
            cachedTokens = 0;
            answerTokens = 0;
            /** The tokens that speculation guessed, and those of them that were right. */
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
          </file>
          <file path="coordinator/inference/generate.ts">
          import type { Sampling } from "../../native/engine.js";
          import { sum } from "../placement/facts.js";
          import type { LoadedModel } from "./loaded-model.js";
          import { checkFits, type Prompt } from "./prompt.js";
          import { TextStream } from "./text-stream.js";
          import { type Usage, usageSince } from "./usage.js";

          export interface GenerateRequest {
            prompt: Prompt;
            /** Without it, the answer ends when the model ends it or the context is full. */
            maxTokens?: number | undefined;
            sampling?: Sampling | undefined;
            stops?: readonly string[] | undefined;
            /** Goes on past the model's end token, so that a benchmark gets the length that it asked for. */
            ignoreEnd?: boolean | undefined;
            /** The tokens that the context holds from an earlier call. It is kept up to date, even if this call fails. */
            cached?: number[] | undefined;
            signal?: AbortSignal | undefined;
            onText?: ((text: string) => void) | undefined;
            /** Called after each token, with the count so far. */
            onToken?: ((token: number, count: number) => void) | undefined;
          }

          export interface Generation {
            text: string;
            /** Without the model's end token. */
            tokens: number[];
            finish: "end" | "stop" | "length" | "context";
            promptTokens: number;
            /** Those of the prompt that the context held already. */
            cachedTokens: number;
            /** From the start until the first token, and from then until the last. */
            firstTokenMs: number;
            decodeMs: number;
            total: Usage;
            prefill: Usage;
            decode: Usage;
            /** Each step of decoding, with the time since the one before it, and its tokens: several if guesses were right. */
            steps: { elapsedMs: number; usage: Usage; tokens: number }[];
          }

          const SEQUENCE = 0;

          /** Keeps what the context has in common with the prompt, short of its last token, whose logits are needed. */
          async function keepCommonPrefix(model: LoadedModel, cached: number[], prompt: number[]): Promise<void> {
            let common = 0;
            while (common < prompt.length - 1 && cached[common] === prompt[common]) common++;
            cached.length = await model.engine.rollback(SEQUENCE, common);
          }

          /** Feeds tokens in chunks, and samples the next. */
          async function advance(model: LoadedModel, cached: number[], fed: number[], signal?: AbortSignal): Promise<number> {
            const { chunkTokens } = model.plan.context;
            for (let start = 0; ; start += chunkTokens) {
              const tokens = fed.slice(start, start + chunkTokens);
              const sample = start + chunkTokens >= fed.length;
              const entry = { sequence: SEQUENCE, position: cached.length, tokens, outputs: sample ? 1 : 0, sample };
              const { sampled } = await model.step([entry], { signal });
              cached.push(...tokens);
              if (sample) return sampled[0] as number;
            }
          }

          /** One step of decoding. It feeds the last token of `text`, and gives at most `most` further ones. */
          async function decode(
            model: LoadedModel,
            cached: number[],
            text: number[],
            most: number,
            signal?: AbortSignal,
          ): Promise<number[]> {
            const answer = { sequence: SEQUENCE, tokens: text };
            const room = model.plan.context.contextTokens - text.length;
            const proposal = await model.speculator?.propose({
              asking: [{ answer, limit: most - 1 }],
              all: [answer],
              room,
              signal,
            });
            const draft = proposal?.drafts[0] ?? [];
            const tokens = [...text.slice(-1), ...draft];
            const entry = {
              sequence: SEQUENCE,
              position: cached.length,
              tokens,
              outputs: tokens.length,
              sample: true,
              drafted: draft.length,
            };
            const result = await model.step([entry], { signal, pieceTokens: proposal?.pieceTokens });
            proposal?.settle(result);
            const right = result.accepted[0]?.length ?? 0;
            cached.push(...tokens.slice(0, 1 + right));
            return [...draft.slice(0, right), result.sampled[0] as number];
          }

          /** Answers one prompt, in the model's first sequence. */
          export async function generate(model: LoadedModel, request: GenerateRequest): Promise<Generation> {
            const { prompt, maxTokens = Infinity, cached = [], signal, onText, onToken } = request;
            const { engine, plan } = model;
            checkFits(prompt.tokens.length, plan.context.contextTokens, plan.layout.contextLength);
            const startMs = performance.now();
            const atStart = model.usage();
            await keepCommonPrefix(model, cached, prompt.tokens);
            const cachedTokens = cached.length;
            await engine.setSampler(SEQUENCE, request.sampling ?? {}, prompt.tokens);
            const firstToken = await advance(model, cached, prompt.tokens.slice(cachedTokens), signal);
            const first = { atMs: performance.now(), usage: model.usage() };

            const stream = new TextStream([...prompt.stops, ...(request.stops ?? [])]);
            const tokens: number[] = [];
            const all = [...prompt.tokens];
            const steps: Generation["steps"] = [];
            let text = "";
            const emit = (piece: string): void => {
              text += piece;
              if (piece) onText?.(piece);
            };
            const take = (token: number): Generation["finish"] | undefined => {
              if (!request.ignoreEnd && engine.endsGeneration(token)) return "end";
              tokens.push(token);
              all.push(token);
              emit(stream.push(engine.piece(token)));
              onToken?.(token, tokens.length);
              if (stream.stopped) return "stop";
              if (tokens.length >= maxTokens) return "length";
              return all.length > plan.context.contextTokens ? "context" : undefined;
            };
            let last = first;
            let finish = take(firstToken);
            while (!finish) {
              const drawn = await decode(model, cached, all, maxTokens - tokens.length, signal);
              const now = { atMs: performance.now(), usage: model.usage() };
              let taken = 0;
              for (; !finish && taken < drawn.length; taken++) {
                if (taken > 0) signal?.throwIfAborted();
                finish = take(drawn[taken] as number);
              }
              steps.push({ elapsedMs: now.atMs - last.atMs, usage: usageSince(now.usage, last.usage), tokens: taken });
              last = now;
            }
            emit(stream.end());
            return {
              text,
              tokens,
              finish,
              promptTokens: prompt.tokens.length,
              cachedTokens,
              firstTokenMs: first.atMs - startMs,
              decodeMs: last.atMs - first.atMs,
              total: usageSince(last.usage, atStart),
              prefill: usageSince(first.usage, atStart),
              decode: usageSince(last.usage, first.usage),
              steps,
            };
          }

          export function promptRate({ promptTokens, cachedTokens, firstTokenMs }: Generation): number {
            return (1000 * (promptTokens - cachedTokens)) / firstTokenMs;
          }

          /** The first token belongs to the prompt, so an answer of one token has a rate of 0. */
          export function generationRate({ steps, decodeMs }: Generation): number {
            return steps.length > 0 ? (1000 * sum(steps.map(({ tokens }) => tokens))) / decodeMs : 0;
          }
          </file>
          <file path="coordinator/inference/conversation.ts">
          import { log } from "../../core/log.js";
          import { type GenerateRequest, type Generation, generate } from "./generate.js";
          import type { LoadedModel } from "./loaded-model.js";
          import { type Message, makePrompt, type Prompt } from "./prompt.js";

          /** The share of the context that old turns must leave for the answer. */
          const ANSWER_SHARE = 1 / 8;

          /** A chat in the model's first sequence. Each turn computes only what is new. */
          export class Conversation {
            readonly #model: LoadedModel;
            readonly #opening: Message[];
            readonly #cached: number[] = [];
            #turns: Message[] = [];

            constructor(model: LoadedModel, system?: string) {
              this.#model = model;
              this.#opening = system === undefined ? [] : [{ role: "system", content: system }];
            }

            clear(): void {
              this.#turns = [];
            }

            /** An answer that is interrupted stays in the conversation as far as it came. A failure before it changes nothing. */
            async answer(content: string, request: Omit<GenerateRequest, "prompt" | "cached">): Promise<Generation> {
              const turns: Message[] = [...this.#turns, { role: "user", content }];
              const prompt = await this.#promptThatFits(turns);
              const answer: Message = { role: "assistant", content: "" };
              const onText = (text: string): void => {
                answer.content += text;
                request.onText?.(text);
              };
              try {
                return await generate(this.#model, { ...request, prompt, cached: this.#cached, onText });
              } finally {
                if (answer.content) {
                  if (turns.length <= this.#turns.length) log.warn("the context was full, so the oldest turns were forgotten");
                  this.#turns = [...turns, answer];
                }
              }
            }

            /** Removes the oldest turns as needed. */
            async #promptThatFits(turns: Message[]): Promise<Prompt> {
              const room = this.#model.plan.context.contextTokens * (1 - ANSWER_SHARE);
              for (; ; turns.splice(0, 2)) {
                const prompt = await makePrompt(this.#model.engine, [...this.#opening, ...turns]);
                if (prompt.tokens.length <= room || turns.length === 1) return prompt;
              }
            }
          }
          </file>
          <file path="coordinator/inference/prompt.ts">
          import { TitanError } from "../../core/errors.js";
          import type { Vocabulary } from "../../native/engine.js";

          export interface Message {
            role: "system" | "user" | "assistant";
            content: string;
          }

          export interface Prompt {
            tokens: number[];
            /** What the chat template says ends an answer, besides the model's own end tokens. */
            stops: string[];
          }

          /** A string is taken as it is. Messages go through the model's chat template. */
          export async function makePrompt(vocabulary: Vocabulary, input: string | Message[]): Promise<Prompt> {
            const { prompt, stops } =
              typeof input === "string"
                ? { prompt: input, stops: [] }
                : await vocabulary.applyChatTemplate(JSON.stringify(input));
            const tokens = await vocabulary.tokenize(prompt);
            if (tokens.length === 0) throw new TitanError("invalid_input", "the prompt is empty", { hint: "Give some text." });
            return { tokens, stops };
          }

          /** Throws if the prompt cannot be held. `trainedTokens` is the model's own limit. */
          export function checkFits(promptTokens: number, contextTokens: number, trainedTokens: number): void {
            if (promptTokens <= contextTokens) return;
            const message = `the prompt has ${promptTokens} tokens, and the context holds ${contextTokens}`;
            throw new TitanError("context_length_exceeded", message, {
              hint: `Shorten the prompt${promptTokens < trainedTokens ? `, or raise --ctx (this model takes ${trainedTokens})` : ""}.`,
            });
          }
          </file>
          <file path="coordinator/inference/text-stream.ts">
          /** Turns tokens' bytes into text that is safe to show: no part of a character, and no part of a stop string. */
          export class TextStream {
            /** Whether a stop string has appeared. Nothing from its start on is ever returned. */
            stopped = false;
            readonly #decoder = new TextDecoder("utf-8", { ignoreBOM: true });
            readonly #stops: string[];
            #held = "";

            constructor(stops: readonly string[] = []) {
              this.#stops = stops.filter((stop) => stop !== "");
            }

            /** Returns the text that these bytes have made certain. */
            push(bytes: Uint8Array): string {
              if (this.stopped) return "";
              const text = this.#held + this.#decoder.decode(bytes, { stream: true });
              const stopsAt = this.#stops.map((stop) => text.indexOf(stop)).filter((at) => at >= 0);
              this.stopped = stopsAt.length > 0;
              const certain = this.stopped ? Math.min(...stopsAt) : this.#possibleStopAt(text);
              this.#held = this.stopped ? "" : text.slice(certain);
              return text.slice(0, certain);
            }

            /** Returns what was held back. A character that was cut off is dropped. */
            end(): string {
              const rest = this.#held;
              this.#held = "";
              return rest;
            }

            #possibleStopAt(text: string): number {
              const longest = Math.max(0, ...this.#stops.map((stop) => stop.length));
              for (let at = Math.max(0, text.length - longest + 1); at < text.length; at++) {
                const tail = text.slice(at);
                if (this.#stops.some((stop) => stop.startsWith(tail))) return at;
              }
              return text.length;
            }
          }
          </file>
          <file path="coordinator/api/exchange.ts">
          import { randomBytes } from "node:crypto";
          import { setMaxListeners } from "node:events";
          import type { FastifyReply } from "fastify";
          import { TitanError } from "../../core/errors.js";
          import { log } from "../../core/log.js";
          import { formatDuration } from "../../core/units.js";
          import { lossMarks } from "../inference/options.js";
          import { type Answer, type AnswerOptions, answer } from "./answer.js";
          import { ApiError, toApiError } from "./http/errors.js";
          import { EventStream } from "./http/responses.js";
          import { checkSchemaSize, MAX_CHOICES } from "./limits.js";
          import type { Metrics } from "./operations/metrics.js";
          import type { Prepared, Task } from "./prepare/task.js";
          import type { Service } from "./service.js";

          /** One request to the model, from its place in the queue to its last byte. */
          export class Exchange {
            readonly id = randomBytes(12).toString("hex");
            readonly createdAtSec = Math.floor(Date.now() / 1000);
            readonly service: Service;
            readonly reply: FastifyReply;
            readonly #metrics: Metrics;
            readonly #controller = new AbortController();
            #stream: { events: EventStream; sendError(error: ApiError): void } | undefined;
            #leaveQueue: (() => void) | undefined;

            constructor(service: Service, metrics: Metrics, reply: FastifyReply) {
              this.service = service;
              this.reply = reply;
              this.#metrics = metrics;
              const { lossy, route_bias: bias } = lossMarks(service.model.plan.options);
              if (lossy) reply.raw.setHeader("titan-lossy", `route-bias=${bias}`);
              setMaxListeners(MAX_CHOICES + 1, this.#controller.signal);
              const leave = (): void => this.abort(new TitanError("cancelled", "the client left"));
              if (reply.raw.destroyed) leave();
              else reply.raw.once("close", leave);
            }

            abort(reason: Error): void {
              this.#controller.abort(reason);
            }

            /** Does everything that can refuse a request, so call it before any header goes out. */
            async prepare(model: string | undefined, tasks: Task[], options?: AnswerOptions, each = 1): Promise<Prepared[]> {
              const { service } = this;
              service.checkModel(model);
              if (tasks.length * each > MAX_CHOICES) {
                throw new ApiError(400, "invalid_value", `a request may ask for at most ${MAX_CHOICES} answers`, { param: "n" });
              }
              const stray = options?.sampling.logitBias?.find(({ token }) => token >= service.model.engine.vocabularySize());
              if (stray)
                throw new ApiError(400, "invalid_value", `this model has no token ${stray.token}`, { param: "logit_bias" });
              for (const { input, schema, grammar } of tasks) {
                checkSchemaSize(schema, "the answer's schema");
                checkSchemaSize(grammar, "the grammar");
                const tools = typeof input === "object" && "tools" in input ? input.tools : [];
                for (const { name, parameters } of tools) checkSchemaSize(parameters, `the schema of the tool ${name}`);
              }
              this.#leaveQueue = service.takePlaces(tasks.length * each);
              return Promise.all(tasks.map((task) => service.preparer.prepare(task, this.#controller.signal)));
            }

            /** Sends the headers. From here on, a failure goes to `sendError`. */
            openStream(sendError: (events: EventStream, error: ApiError) => void): EventStream {
              const events = new EventStream(this.reply);
              this.#stream = { events, sendError: (error) => sendError(events, error) };
              return events;
            }

            async answer(prepared: Prepared, options: AnswerOptions): Promise<Answer> {
              const { model, scheduler } = this.service;
              const label = this.id.slice(0, 8);
              const context = { vocabulary: model.engine, scheduler, label, signal: this.#controller.signal };
              const result = await answer(context, prepared, options);
              const { promptTokens, cachedTokens, answerTokens, queuedMs, firstTokenMs, decodeMs, finish } = result;
              this.service.noteAnswerTime(firstTokenMs - queuedMs + decodeMs);
              this.#metrics.observeAnswer(result);
              const times = `first after ${formatDuration(firstTokenMs)}, the rest in ${formatDuration(decodeMs)}`;
              log.info(`${label}: ${promptTokens} tokens in (${cachedTokens} cached), ${answerTokens} out, ${times}; ${finish}`);
              return result;
            }

            /** Runs a route's handler, and gives back whatever it took however that ends. */
            async run(handler: (exchange: Exchange) => Promise<void>): Promise<void> {
              let status = 200;
              try {
                await handler(this);
              } catch (thrown) {
                const error = toApiError(thrown);
                status = error.status;
                // Its other answers are of no use now.
                this.abort(error);
                if (!this.reply.sent) throw error;
                this.#stream?.sendError(error);
              } finally {
                this.#stream?.events.end();
                this.#leaveQueue?.();
                this.#metrics.countRequest(this.reply.request.routeOptions.url ?? "", status);
              }
            }
          }
          </file>
          <file path="coordinator/api/answer.ts">
          import type { Sampling, TokenOdds, Vocabulary } from "../../native/chat.js";
          import { TextStream } from "../inference/text-stream.js";
          import type { JobResult, Scheduler } from "../scheduling/scheduler.js";
          import { AnswerReader, type Delta } from "./answer-reader.js";
          import type { Prepared } from "./prepare/task.js";

          export interface AnswerOptions {
            maxTokens?: number | undefined;
            sampling: Sampling;
            stops?: string[] | undefined;
            ignoreEnd?: boolean | undefined;
            /** Given for a stream. `odds` has a list for each token since the last call, if logprobs were asked for. */
            onDelta?: ((delta: Delta, odds: TokenOdds[][]) => void) | undefined;
          }

          export interface Answer extends Omit<JobResult, "finish"> {
            content: string;
            reasoning: string;
            calls: { id: string; name: string; arguments: string }[];
            /** `stop` is one of the client's stop strings, and `length` either limit: the client's or the context's. */
            finish: "end" | "calls" | "stop" | "length";
            stop: string | undefined;
            /** Those that no `onDelta` has been given. */
            odds: TokenOdds[][];
          }

          export interface AnswerContext {
            vocabulary: Vocabulary;
            scheduler: Scheduler;
            label: string;
            signal: AbortSignal;
          }

          /** Generates one answer. This is the core that both APIs share. */
          export async function answer(context: AnswerContext, prepared: Prepared, options: AnswerOptions): Promise<Answer> {
            const { vocabulary, scheduler, label, signal } = context;
            const { maxTokens, ignoreEnd, stops = [], onDelta } = options;
            const { tokens: prompt, constraint, syntax, spellings } = prepared;
            const odds: TokenOdds[][] = [];
            const report = onDelta && ((delta: Delta): void => onDelta(delta, odds.splice(0)));
            const parser = syntax && vocabulary.answerParser(syntax);
            const reader = parser && new AnswerReader(parser, syntax.parser.includes('"rule"'), report);
            const stream = new TextStream([...prepared.stops, ...stops]);
            const pieces: Buffer[] = [];
            let text = "";
            const take = (more: string): void => {
              text += more;
              if (reader) reader.push(more);
              else if (more) report?.({ kind: "content", text: more });
            };
            const onToken = (token: number, tokenOdds: TokenOdds[]): "stop" | undefined => {
              const piece = spellings[token] ? Buffer.from(spellings[token]) : vocabulary.piece(token);
              if (tokenOdds.length > 0) odds.push(tokenOdds);
              if (stops.length > 0) pieces.push(piece);
              take(stream.push(piece));
              return stream.stopped ? "stop" : undefined;
            };
            try {
              const sampling = { ...options.sampling, constraint };
              const result = await scheduler.submit({ prompt, maxTokens, sampling, ignoreEnd, label, signal, onToken });
              take(stream.end());
              const written = stream.stopped ? Buffer.concat(pieces).toString() : "";
              const stop = stops.find((candidate) => candidate && written.startsWith(candidate, text.length));
              const cut = result.finish === "length" || result.finish === "context";
              const parsed = (await reader?.end(!cut && !stop)) ?? { content: text, reasoning: "", calls: [] };
              const finish = cut ? "length" : stop ? "stop" : parsed.calls.length > 0 ? "calls" : "end";
              return { ...result, ...parsed, finish, stop, odds };
            } finally {
              parser?.dispose();
            }
          }
          </file>
          <file path="coordinator/api/service.ts">
          import { basename } from "node:path";
          import { sameName } from "../../core/nearest.js";
          import type { LoadedModel } from "../inference/loaded-model.js";
          import { Scheduler } from "../scheduling/scheduler.js";
          import { ApiError } from "./http/errors.js";
          import { Preparer } from "./prepare/preparer.js";

          export interface ServiceOptions {
            /** What the user called the model on the command line. */
            spec: string;
            /** Names to list in place of the model's own. */
            alias?: string[] | undefined;
            /** Answers that may wait, beyond those that the model runs at once. */
            queue: number;
            template?: string | undefined;
          }

          /** The weight of the latest answer in the mean time of an answer. */
          const SMOOTHING = 0.2;
          const MAX_RETRY_AFTER_SEC = 60;

          /** A loaded model, with all that it takes to answer clients. */
          export class Service {
            readonly model: LoadedModel;
            readonly scheduler: Scheduler;
            readonly preparer: Preparer;
            /** The first is the one that answers carry. */
            readonly names: [string, ...string[]];
            readonly options: ServiceOptions;
            readonly createdAtSec = Math.floor(Date.now() / 1000);
            #places = 0;
            #answerMs = 0;

            private constructor(model: LoadedModel, options: ServiceOptions) {
              const { layout, context } = model.plan;
              const [name = layout.name, ...others] = options.alias ?? [];
              this.model = model;
              this.options = options;
              this.names = [name, ...others];
              this.scheduler = new Scheduler(model);
              const limits = { contextTokens: context.contextTokens, trainedTokens: layout.contextLength };
              this.preparer = new Preparer({ layout, ...limits, template: options.template });
            }

            /** Fails if the model has no tokenizer, or the user's template does not work. The caller closes it. */
            static async start(model: LoadedModel, options: ServiceOptions): Promise<Service> {
              const service = new Service(model, options);
              const messages = [{ role: "user" as const, content: "Hello" }];
              const chat = { messages, tools: [], toolChoice: "none" as const, parallelCalls: false, continues: false };
              try {
                await service.preparer.prepare({ input: options.template ? chat : "Hello", countOnly: true });
                return service;
              } catch (error) {
                service.close();
                throw error;
              }
            }

            /** A client may also use the name that the user typed, the file's name, or none. */
            checkModel(wanted: string | undefined): void {
              const { name, files } = this.model.plan.layout;
              const file = basename(files[0]?.path ?? "");
              const known = [...this.names, name, this.options.spec, file, basename(file, ".gguf")];
              if (!wanted || known.some((candidate) => sameName(candidate, wanted))) return;
              const message = `there is no model "${wanted.slice(0, 200)}" here. Ask for "${this.names[0]}", or start the server with --alias.`;
              throw new ApiError(404, "model_not_found", message, { param: "model" });
            }

            /** Takes places in the queue for a request's answers, and returns the function that gives them back. */
            takePlaces(count: number): () => void {
              const { sequences } = this.model.plan.context;
              if (this.#places > 0 && this.#places + count > sequences + this.options.queue) {
                const retryAfterSec = Math.min(MAX_RETRY_AFTER_SEC, Math.max(1, Math.ceil(this.#answerMs / sequences / 1000)));
                const message = `the queue is full, with ${this.#places} answers running or waiting. Try again in ${retryAfterSec} s.`;
                throw new ApiError(429, "queue_full", message, { retryAfterSec });
              }
              this.#places += count;
              return () => {
                this.#places -= count;
              };
            }

            /** Tells `takePlaces` how quickly the queue moves. */
            noteAnswerTime(runningMs: number): void {
              this.#answerMs += (runningMs - this.#answerMs) * (this.#answerMs === 0 ? 1 : SMOOTHING);
            }

            close(): void {
              this.preparer.close();
            }
          }
          </file>
          <file path="coordinator/api/limits.ts">
          import { formatBytes, KiB, MiB } from "../../core/units.js";
          import { ApiError } from "./http/errors.js";

          /** About two million tokens of text. */
          export const MAX_BODY_BYTES = 8 * MiB;
          /** Of arrays and objects, in the whole body. A schema spends two levels on each level of its own. */
          export const MAX_DEPTH = 100;
          /** For one schema or grammar. */
          export const MAX_SCHEMA_BYTES = 256 * KiB;
          export const MAX_MESSAGES = 10_000;
          export const MAX_TOOLS = 512;
          export const MAX_STOPS = 32;
          export const MAX_STOP_LENGTH = 256;
          export const MAX_BIASES = 1024;
          export const MAX_LOGPROBS = 20;
          /** Answers to one request: `n` times its prompts. */
          export const MAX_CHOICES = 32;

          /** Counts brackets before the text is parsed, since whatever walks the value afterwards recurses. */
          export function nestsTooDeep(json: string, limit: number = MAX_DEPTH): boolean {
            let [depth, inString] = [0, false];
            for (let at = 0; at < json.length; at++) {
              const char = json[at];
              if (char === '"') inString = !inString;
              else if (inString) at += char === "\\" ? 1 : 0;
              else if (char === "]" || char === "}") depth--;
              else if ((char === "[" || char === "{") && ++depth > limit) return true;
            }
            return false;
          }

          export function checkSchemaSize(schema: object | string | undefined, what: string): void {
            const bytes = Buffer.byteLength(typeof schema === "string" ? schema : JSON.stringify(schema ?? {}));
            if (bytes <= MAX_SCHEMA_BYTES) return;
            const sizes = `${formatBytes(bytes, "up")}, over the limit of ${MAX_SCHEMA_BYTES / KiB} KiB`;
            throw new ApiError(400, "schema_too_large", `${what} is ${sizes}. Make it smaller.`);
          }
          </file>
        - |
          Start with how a request is admitted. This is the check before the load.

          <file path="coordinator/inference/admission.ts">
          import { TitanError } from "../../core/errors.js";
          import { formatBytes, MiB } from "../../core/units.js";
          import type { Device } from "../../native/addon.js";
          import type { MemoryUse } from "../../native/engine.js";
          import { type SystemMemory, systemMemory } from "../../native/memory.js";
          import type { ModelLayout } from "../models/layout.js";

          /** llama.cpp's own micro-batch. A larger chunk pays only where each one reads the experts from disk again. */
          export const USUAL_CHUNK = 512;
          const CHUNKS = [2048, 1024, USUAL_CHUNK, 256, 128, 64, 32];
          /** Node, the libraries, the vocabulary and the readers' buffers. */
          const PROCESS_BYTES = 110 * MiB;
          /** gRPC, its buffers, and what a deploy leaves behind. */
          const LINK_BYTES = 100 * MiB;
          /** With a budget that the user has set, all else but dense weights and KV stays within this. */
          const ALLOWANCE_BYTES = 300e6;
          /** A layer's results, one row for each pair, must fit half a gRPC message. */
          const MAX_RESULT_BYTES = 128 * MiB;

          /** The memory that a load and its longest step are predicted to take. */
          export interface Admission extends MemoryUse {
            /** The most tokens of one step. */
            chunkTokens: number;
            /** The slot cache and the layers kept whole. */
            expertBytes: number;
            peakBytes: number;
            ceilingBytes: number;
          }

          export interface AdmissionRequest {
            layout: ModelLayout;
            contextTokens: number;
            /** Largest first. */
            chunks: number[];
            expertBytes: number;
            /** All that a draft model takes. */
            draftBytes?: number;
            /** What the machine, or its GPU, can give. */
            machineBytes: number;
            /** Whether the user set the expert budget, and so counts on the process staying near it. */
            budgeted: boolean;
            hasWorkers?: boolean;
          [cut]
          </file>
        - |
          Which errors could reach the client? Here is the error type.

          <file path="core/errors.ts">
          /** Programs branch on the code; people act on the hint. */
          export type ErrorCode =
            | "invalid_input"
            | "not_found"
            | "unsupported"
            | "context_length_exceeded"
            | "over_budget"
            | "resource_exhausted"
            | "unavailable"
            | "incompatible"
            | "permission_denied"
            | "data_loss"
            | "cancelled"
            | "internal";

          /** 2 is bad usage or input, 1 any other failure, and 130 what a shell expects after Ctrl-C. */
          const EXIT_CODES: Record<ErrorCode, number> = {
            invalid_input: 2,
            not_found: 2,
            unsupported: 2,
            context_length_exceeded: 2,
            over_budget: 2,
            resource_exhausted: 1,
            unavailable: 1,
            incompatible: 1,
            permission_denied: 1,
            data_loss: 1,
            cancelled: 130,
            internal: 1,
          };

          /** Every failure that a user can meet: the message names the cause, the hint the next step. */
          export class TitanError extends Error {
            readonly code: ErrorCode;
            readonly hint: string | undefined;

            constructor(code: ErrorCode, message: string, options: { hint?: string | undefined; cause?: unknown } = {}) {
              super(message, { cause: options.cause });
              this.name = "TitanError";
              this.code = code;
              this.hint = options.hint;
            }

            get exitCode(): number {
              return EXIT_CODES[this.code];
            }
          }

          export function isErrorCode(value: unknown): value is ErrorCode {
            return typeof value === "string" && Object.hasOwn(EXIT_CODES, value);
          }

          export function messageOf(error: unknown): string {
            return error instanceof Error ? error.message : String(error);
          }

          /** A message as people read it, with the hint on a line of its own. */
          export function withHint(message: string, hint: string | null | undefined): string {
            return hint ? `${message}\n  hint: ${hint}` : message;
          }

          /** The `code` of a system error, such as `ENOENT`. */
          [cut]
          </file>
        - |
          Write the function that decides the order of waiting requests. It may use these options.

          <file path="coordinator/inference/options.ts">
          import type { OnProgress } from "../../core/progress.js";
          import type { Predictor } from "../../native/engine.js";
          import { ADAPTIVE_WIDTH, type CacheSettings, type Policy } from "../../native/expert-cache.js";
          import type { Cluster } from "../cluster/connect.js";
          import type { PlaceOptions } from "../placement/place-model.js";

          /** Enough reads at once to keep an SSD's queue full with one layer's misses. */
          export const DEFAULT_READERS = 4;

          /** How to load a model. The command line's flags have the same names. */
          export interface LoadOptions extends PlaceOptions {
            /** A cluster file and those of its workers to use, or else a number of workers to start on this machine. */
            cluster?: string | undefined;
            nodes?: string[] | undefined;
            localWorkers?: number | undefined;
            /** In place of those three: workers that the caller has connected, and will close. */
            connected?: Cluster | undefined;

            /** Plain llama.cpp on this machine, as the reference. */
            stock?: boolean | undefined;
            policy?: Policy | undefined;
            /** By name, or a file that `titan trace fit` wrote. */
            predictor?: Predictor | { file: string } | undefined;
            prefetchWidth?: number | "auto" | undefined;
            readers?: number | undefined;
            pageCache?: boolean | undefined;
            /** Every node starts with an empty cache, whatever it has saved or kept warm. */
            cold?: boolean | undefined;
            /** False waits for a slow worker until the call's deadline. */
            hedge?: boolean | undefined;
            /** Lossy above 0: decoding favours resident experts, short of the router's first `routeKeep` choices. */
            routeBias?: number | undefined;
            routeKeep?: number | undefined;
            /** Above 0, the engine records routing for `takeRouting`, with this many of lookahead's guesses. */
            recordedGuesses?: number | undefined;
            /**
          [cut]
          </file>
        - { retry: true }
        - |
          Now read the priority from the request, in the style of this reader.

          <file path="coordinator/api/answer-reader.ts">
          import { randomBytes } from "node:crypto";
          import { TitanError } from "../../core/errors.js";
          import type { AnswerParser, ParsedAnswer } from "../../native/chat.js";
          import { nestsTooDeep } from "./limits.js";

          /** More of an answer. A call's first piece has its `id` and `name`. */
          export type Delta =
            | { kind: "reasoning" | "content"; text: string }
            | { kind: "call"; index: number; text: string; start?: { id: string; name: string } };

          /** The parser recurses on JSON, and a model that loops can write any depth. */
          const MAX_CALL_DEPTH = 500;

          /** Nine letters and digits, since Mistral's templates refuse any other id when the call comes back. */
          const newCallId = (): string => randomBytes(5).toString("hex").slice(1);

          /** Splits an answer, as it grows, into reasoning, content and tool calls. What it has reported is never taken back. */
          export class AnswerReader {
            readonly answer: ParsedAnswer = { content: "", reasoning: "", calls: [] };
            readonly #parser: AnswerParser;
            readonly #structured: boolean;
            readonly #onDelta: ((delta: Delta) => void) | undefined;
            /** What the prompt already holds of the answer. */
            #given: Promise<ParsedAnswer | undefined>;
            #text = "";
            #following: Promise<void> | undefined;

            /** Without `onDelta`, the text is parsed only at its end. `structured` says that the parser may read JSON. */
            constructor(parser: AnswerParser, structured: boolean, onDelta?: (delta: Delta) => void) {
              this.#parser = parser;
              this.#structured = structured;
              this.#onDelta = onDelta;
              this.#given = this.#parse("", true);
            }

            /** If reporting fails, it stops until `end`, which meets the same failure. */
            push(text: string): void {
              this.#text += text;
              if (text && this.#onDelta) this.#following ??= this.#follow().catch(() => {});
          [cut]
          </file>
        - |
          A limit on waiting needs a duration. Can these parsers be used as they are?

          <file path="core/units.ts">
          import { TitanError } from "./errors.js";

          export const KiB = 1024;
          export const MiB = 1024 * KiB;
          export const GiB = 1024 * MiB;

          const SIZE = /^(\d+(?:\.\d*)?|\.\d+)\s*(?:([kmgt])(i?)b?|b|bytes?)$/i;

          /** Reads `16 GB`, `16GiB` or `1.5g`. GB is 10^9 bytes and GiB 2^30. A bare number is ambiguous, so it is refused. */
          export function parseSize(text: string): number {
            const match = SIZE.exec(text.trim());
            const power = match?.[2] ? "kmgt".indexOf(match[2].toLowerCase()) + 1 : 0;
            const bytes = Math.floor(Number(match?.[1]) * (match?.[3] ? 1024 : 1000) ** power);
            if (!Number.isSafeInteger(bytes)) {
              throw new TitanError("invalid_input", `"${text}" is not a size`, {
                hint: "Write a number with a unit, such as 16 GB, 1.5 GiB or 512 MB.",
              });
            }
            return bytes;
          }

          /** How much memory a node may give to experts. */
          export type Budget = { kind: "auto" } | { kind: "bytes"; bytes: number } | { kind: "share"; share: number };

          /** Reads a size, a share of the model's expert bytes such as `25%`, or `auto`. */
          export function parseBudget(text: string): Budget {
            const trimmed = text.trim();
            if (trimmed.toLowerCase() === "auto") return { kind: "auto" };
            if (!trimmed.endsWith("%")) return { kind: "bytes", bytes: parseSize(trimmed) };
            const percent = Number(trimmed.slice(0, -1));
            if (!(percent > 0 && percent <= 100)) {
              throw new TitanError("invalid_input", `"${text}" is not a share`, {
                hint: "Write a percentage above 0 and at most 100, such as 25%.",
              });
            }
            return { kind: "share", share: percent / 100 };
          }

          export function budgetBytes(budget: Budget, modelExpertBytes: number, autoBytes: number): number {
            if (budget.kind === "auto") return autoBytes;
          [cut]
          </file>
        - |
          The server was restarted. Go on with the route, which is registered here.

          <file path="coordinator/api/server.ts">
          import type { AddressInfo } from "node:net";
          import type { FastifyInstance } from "fastify";
          import { errnoOf, messageOf, TitanError } from "../../core/errors.js";
          import { log } from "../../core/log.js";
          import { joinHostPort } from "../../proto/host-port.js";
          import { addDashboard } from "../dashboard/routes.js";
          import { countTokens, createMessage } from "./anthropic/messages.js";
          import { Exchange } from "./exchange.js";
          import { type Access, checkExposure } from "./http/access.js";
          import { createApp } from "./http/app.js";
          import { ApiError } from "./http/errors.js";
          import { describeModel, listModels } from "./models.js";
          import { chatCompletion } from "./openai/chat.js";
          import { completion } from "./openai/completions.js";
          import { expertMap } from "./operations/expert-map.js";
          import { Metrics } from "./operations/metrics.js";
          import { isDegraded, nodeStatuses } from "./operations/nodes.js";
          import { describeStatus, type Health } from "./operations/status.js";
          import type { Service } from "./service.js";

          const HANDLERS = {
            "/v1/chat/completions": chatCompletion,
            "/v1/completions": completion,
            "/v1/messages": createMessage,
            "/v1/messages/count_tokens": countTokens,
          };

          const RETRY_AFTER_SEC = 5;
          /** For the last bytes of finished answers to reach their readers. */
          const FLUSH_MS = 2000;

          const stopping = (): ApiError =>
            new ApiError(503, "draining", "the server is stopping", { retryAfterSec: RETRY_AFTER_SEC });

          /** The HTTP server. It listens while the model loads, so that /health can say so. */
          export class ApiServer {
            readonly #app: FastifyInstance;
            readonly #metrics = new Metrics();
            /** Each with the promise of its end. */
            readonly #exchanges = new Map<Exchange, Promise<unknown>>();
            #service: Service | undefined;
            #draining = false;

          [cut]
          </file>
        - |
          Count the time that each priority waits, beside these counters.

          <file path="coordinator/inference/usage.ts">
          import { type Counters, countersSince } from "../../native/expert-cache.js";

          /** `expertRows` counts the pairs whose results were used, whole layers included. */
          export interface NodeUsage extends Counters {
            /** Frames and replies, both ways. The coordinator's is the sum of its workers'. */
            wireBytes: number;
            /** The replies of a worker, and the time that it spent on them. */
            calls: number;
            busyMs: number;
            /** Calls that had to go elsewhere, and the times that the worker was lost. */
            failovers: number;
            losses: number;
          }

          /** What a model has done in some stretch of time. */
          export interface Usage {
            steps: number;
            /** Without the drafted tokens that were wrong. */
            tokens: number;
            /** The tokens that speculation guessed, and those of them that were right. */
            drafted: number;
            accepted: number;
            stepMs: number;
            /** The part of `stepMs` spent in sharded layers' experts, and the part of that spent waiting for workers. */
            servingMs: number;
            networkMs: number;
            guessedRight: number;
            guessedFor: number;
            /** The coordinator first. */
            nodes: NodeUsage[];
          }

          /** The four add up to the time of the steps. */
          export interface TimeSplit {
            /** All that llama.cpp does, which includes the experts of layers kept whole. */
            denseMs: number;
            expertMs: number;
            diskWaitMs: number;
            /** Waiting for workers with nothing left to compute here: their own compute and disk are in it. */
            networkWaitMs: number;
          }

          function minus<Totals extends Record<keyof Totals, number>>(now: Totals, before: Totals): Totals {
            const names = Object.keys(now) as (keyof Totals)[];
            return Object.fromEntries(names.map((name) => [name, now[name] - before[name]])) as Totals;
          }

          [cut]
          </file>
        - |
          Does the meter need to change for that?

          <file path="coordinator/inference/meter.ts">
          import type { StepEntry, StepResult } from "../../native/engine.js";
          import { type Counters, makeCounters } from "../../native/expert-cache.js";
          import { type ExpertLayer, layersIn } from "../models/layout.js";
          import type { BlockRange } from "../models/outline.js";
          import { layerBytes, sum } from "../placement/facts.js";
          import type { ExpertLink } from "./expert-link.js";
          import type { LoadPlan } from "./load-plan.js";
          import type { NodeUsage, Usage } from "./usage.js";

          /** Adds up what the nodes have done. */
          export class Meter {
            readonly #plan: LoadPlan;
            /** The coordinator's layers that llama.cpp holds. */
            readonly #wholeLayers: ExpertLayer[];
            /** By node, the rows that no dispatcher has counted. */
            readonly #rows: number[] = [];
            readonly #totals = { steps: 0, tokens: 0, stepMs: 0, drafted: 0, accepted: 0 };
            #engineMs = 0;
            #dispatch: StepResult["dispatch"] | undefined;

            constructor(plan: LoadPlan) {
              this.#plan = plan;
              const first = plan.stages?.ranges.at(-1)?.first ?? 0;
              const sharded = new Set(plan.shardedLayers.map(({ index }) => index));
              this.#wholeLayers = plan.layout.layers.filter(({ index }) => index >= first && !sharded.has(index));
            }

            addStep(entries: StepEntry[], { elapsedMs, accepted }: StepResult): void {
              this.#totals.steps++;
              this.#totals.stepMs += elapsedMs;
              for (const [at, { tokens, drafted = 0 }] of entries.entries()) {
                const right = accepted[at]?.length ?? 0;
                this.#totals.tokens += tokens.length - drafted + right;
                this.#totals.drafted += drafted;
                this.#totals.accepted += right;
              }
            }

            /** The coordinator's engine has run a step, or a micro-batch of one. */
            addOwnBatch(entries: StepEntry[], { dispatch, elapsedMs }: StepResult): void {
              this.#dispatch = dispatch;
          [cut]
          </file>
        - |
          Add the priority to the record of a run, without breaking old readers.

          <file path="coordinator/inference/run-record.ts">
          import { COUNTER_NAMES, type Counters, makeCounters } from "../../native/expert-cache.js";
          import { type Generation, generationRate, promptRate } from "./generate.js";
          import type { LoadedModel, NodeInfo } from "./loaded-model.js";
          import { lossMarks } from "./options.js";
          import { hitRate, type NodeUsage, timeSplit, type Usage } from "./usage.js";

          type SnakeCase<Name> = Name extends `${infer First}${infer Rest}`
            ? `${First extends Lowercase<First> ? First : `_${Lowercase<First>}`}${SnakeCase<Rest>}`
            : Name;
          export type SnakeCased<Fields> = { [Name in keyof Fields as SnakeCase<Name>]: Fields[Name] };

          /** The same fields, named as JSON output names them. */
          export function snakeCased<Fields extends object>(fields: Fields): SnakeCased<Fields> {
            const rename = (name: string): string => name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
            return Object.fromEntries(Object.entries(fields).map(([name, value]) => [rename(name), value])) as SnakeCased<Fields>;
          }

          export type NodeFigures = SnakeCased<NodeUsage & { hitRate: number }>;
          export type TimeFigures = SnakeCased<ReturnType<typeof timeSplit>>;

          /** What `run --json` prints. docs/commands.md describes it. */
          export interface RunRecord {
            version: 1;
            text: string;
            tokens: number[];
            finish_reason: Generation["finish"];
            prompt_tokens: number;
            ttft_ms: number;
            prompt_tps: number;
            gen_tps: number;
            placement: string;
            wire: string;
            /** Whether a route bias changed the model's choice of experts. */
            lossy: boolean;
            route_bias: number;
            speculate: "off" | "ngram" | "model";
            /** The tokens that speculation guessed, and those of them that were right. */
            drafted_tokens: number;
            accepted_tokens: number;
            admission: SnakeCased<LoadedModel["plan"]["admission"]>;
          [cut]
          </file>
        - |
          Last, list the tests that are missing. This is how a model is loaded for one.

          <file path="coordinator/inference/load.ts">
          import { TitanError, toTitanError } from "../../core/errors.js";
          import { log } from "../../core/log.js";
          import type { Probe } from "../../native/engine.js";
          import { defaultThreads } from "../../native/threads.js";
          import type { ModelLayout } from "../models/layout.js";
          import { planLoad } from "./load-plan.js";
          import { LoadedModel } from "./loaded-model.js";
          import { withProbe } from "./model-file.js";
          import type { LoadOptions } from "./options.js";
          import { reachWorkers } from "./workers.js";

          function checkContext({ contextLength, name }: ModelLayout, ctx: number | undefined): void {
            if (ctx === undefined || ctx <= contextLength) return;
            log.warn(`${name} was trained on ${contextLength} tokens, so its answers may fall apart in a context of ${ctx}`);
          }

          /**
           * Loads a model on the coordinator and its workers, and sends them what they lack. The caller closes it.
           * `tailor` may look at the vocabulary first, to size the context for a prompt.
           */
          export async function loadModel(
            layout: ModelLayout,
            given: LoadOptions = {},
            tailor?: (probe: Probe, layout: ModelLayout) => Promise<LoadOptions>,
          ): Promise<LoadedModel> {
            checkContext(layout, given.ctx);
            // Processes that share cores would spin against each other at every barrier.
            const eachThreads = given.localWorkers
              ? Math.max(1, Math.floor(defaultThreads() / (given.localWorkers + 1)))
              : undefined;
            const cluster = await reachWorkers({ ...given, threads: given.threads ?? eachThreads });
            try {
              const { backend, threads, memory } = cluster.config?.coordinator ?? {};
              const settled = {
                ...given,
                backend: given.backend ?? backend,
                threads: given.threads ?? eachThreads ?? threads,
                memory: given.memory ?? (given.capacity === undefined ? memory : undefined),
              };
          [cut]
          </file>
