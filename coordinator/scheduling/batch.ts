import type { StepEntry, StepResult } from "../../native/engine.js";
import type { LoadedModel } from "../inference/loaded-model.js";
import type { Sequence } from "../inference/sequences.js";
import type { Proposal } from "../inference/speculation/speculator.js";
import type { Usage } from "../inference/usage.js";
import type { Pacer } from "./pacer.js";
import type { Request } from "./request.js";

interface BatchItem {
  request: Request;
  /** The next of its pending tokens, and the position of the first. */
  position: number;
  count: number;
  /** Drafted tokens that follow those. */
  draft?: number[] | undefined;
}

/** What one step computes. */
export interface Batch {
  items: BatchItem[];
  /** All its tokens, and those of them that belong to prompts. */
  tokens: number;
  promptTokens: number;
  /** The answers that were under way, in this step or another. */
  answers: number;
  /** Where the drafts came from. */
  proposal?: Proposal;
}

/** `totals` is the model's usage at its end. */
export type CompletedStep = { batch: Batch; result: StepResult; totals: Usage };
type EndedStep = CompletedStep | { batch: Batch; error: unknown };

function itemOf(request: Request, count: number): BatchItem {
  return { request, position: (request.sequence as Sequence).tokens.length, count };
}

/** The oldest prompt is sure of half the budget. The rest goes to the shortest, so that none waits for a long one. */
function dividePromptBudget(reading: Request[], budget: number): BatchItem[] {
  const half = Math.ceil(budget / 2);
  const items = reading.map((request, at) => itemOf(request, at > 0 ? 0 : Math.min(request.readable, half)));
  let left = budget - (items[0]?.count ?? 0);
  for (const item of items.toSorted((a, b) => a.request.pending - b.request.pending)) {
    const more = Math.min(left, item.request.readable - item.count);
    item.count += more;
    left -= more;
  }
  return items.filter(({ count }) => count > 0);
}

/** A token for its part of the answers, and some of the prompts. `admitted` is oldest first. */
export function planBatch(admitted: Request[], pacer: Pacer, maxStepsInFlight: number): Batch {
  const running = admitted.filter(({ state }) => state === "running");
  const suspect = running.find(({ suspect, stepping }) => suspect && !stepping);
  const requests = suspect ? [suspect] : running;
  const answers = requests.filter(({ decoding }) => decoding);
  const nextTokens = answers
    .filter(({ stepping }) => !stepping)
    .sort((a, b) => a.steppedAtMs - b.steppedAtMs)
    .slice(0, Math.ceil(answers.length / maxStepsInFlight))
    .map((request) => itemOf(request, 1));
  const reading = requests.filter(({ decoding, stepping }) => !decoding && !stepping);
  const prompts = dividePromptBudget(reading, pacer.promptBudget(answers.length));
  const promptTokens = prompts.reduce((sum, { count }) => sum + count, 0);
  const tokens = nextTokens.length + promptTokens;
  return { items: [...nextTokens, ...prompts], tokens, promptTokens, answers: answers.length };
}

function entryOf({ request, position, count, draft = [] }: BatchItem): StepEntry {
  const { id } = request.sequence as Sequence;
  const sample = count === request.pending;
  const tokens = [...request.tokens.slice(position, position + count), ...draft];
  const outputs = sample ? 1 + draft.length : 0;
  return { sequence: id, position, tokens, outputs, sample, drafted: draft.length };
}

/** The batches that the model is computing. */
export class StepsInFlight {
  readonly #model: LoadedModel;
  readonly #inFlight = new Map<Batch, AbortController>();
  readonly #ended: EndedStep[] = [];
  #wake: (() => void) | undefined;

  constructor(model: LoadedModel) {
    this.#model = model;
  }

  get count(): number {
    return this.#inFlight.size;
  }

  /** Whether one of them holds part of a prompt. */
  get reading(): boolean {
    return [...this.#inFlight.keys()].some(({ promptTokens }) => promptTokens > 0);
  }

  launch(batch: Batch): void {
    const controller = new AbortController();
    this.#inFlight.set(batch, controller);
    for (const { request } of batch.items) request.stepping = true;
    const stepping = this.#model
      .step(batch.items.map(entryOf), { signal: controller.signal, verifyTokens: batch.proposal?.verifyTokens })
      .then((result) => ({ result, totals: this.#model.usage() }))
      .catch((error: unknown) => ({ error }));
    // Node takes an addon's results ahead of sockets and timers, so quick steps alone would starve those.
    void Promise.all([stepping, this.#model.environment.clock.yield()]).then(([outcome]) => {
      this.#ended.push({ batch, ...outcome });
      this.wake();
    });
    this.cancelAbandoned();
  }

  /** Interrupts the steps that nobody waits for any more. */
  cancelAbandoned(): void {
    for (const [{ items }, controller] of this.#inFlight) {
      if (items.every(({ request }) => request.ended)) controller.abort();
    }
  }

  takeEnded(): EndedStep | undefined {
    const ended = this.#ended.shift();
    if (!ended) return undefined;
    const steppedAtMs = this.#model.environment.clock.nowMs();
    this.#inFlight.delete(ended.batch);
    for (const { request } of ended.batch.items) Object.assign(request, { stepping: false, steppedAtMs });
    return ended;
  }

  /** Waits until a step ends or `wake` is called. With none in flight, it only yields. */
  async wait(): Promise<void> {
    if (this.#inFlight.size === 0) return this.#model.environment.clock.yield();
    if (this.#ended.length > 0) return;
    await new Promise<void>((resolve) => {
      this.#wake = resolve;
    });
  }

  wake(): void {
    this.#wake?.();
  }
}
