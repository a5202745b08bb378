import { commonPrefix } from "../../core/common-prefix.js";
import { TitanError } from "../../core/errors.js";
import type { StepEntry, StepResult } from "../../native/engine.js";
import type { SequenceChange } from "../../native/stage.js";

/** A chat's next turn repeats the last prompt but for, at most, the tokens that opened the answer. */
const OPENING_TOKENS = 8;
/** Each loss puts the coordinator in a worker's place, so only a stage that fails there too gets this far. */
const MAX_RESETS_WITHOUT_A_STEP = 32;

/** Not a failure of the request: after `Sequences.reset`, its tokens are computed again. */
export class CacheLost extends Error {}

export interface StepOptions {
  logits?: boolean | undefined;
  signal?: AbortSignal | undefined;
  /** For a step that is one token and its draft: stages verify it in micro-batches of this size, and work at once. */
  verifyTokens?: number | undefined;
}

/** What holds the KV cache and computes: one engine, or a pipeline of them. Calls take effect in their order. */
export interface Executor {
  /** Rejects with `CacheLost` once it is `broken`. */
  step(entries: StepEntry[], options: StepOptions): Promise<StepResult>;
  /** Resolves to the sequence's new length, which is 0 if a recurrent state cannot go back. */
  change(change: SequenceChange): Promise<number>;
  /** `improvable` still works, and would be quicker after `repair`. */
  condition(): "sound" | "improvable" | "broken";
  /** Needs all steps to have ended. Afterwards the cache holds nothing of use. */
  repair(): Promise<void>;
}

export interface Sequence {
  readonly id: number;
  /** What the KV cache holds. */
  tokens: number[];
  /** A number for the KV cell of each token. Sequences that share a prefix have the same numbers there. */
  cells: number[];
  /** Whether a request has it. */
  busy: boolean;
  /** The length of its last request's prompt, and when that request ended. */
  promptTokens: number;
  releasedAt: number;
}

/** The first `length` tokens of a sequence. */
export interface Prefix {
  source: Sequence;
  length: number;
}

/** A cell is shared only if all before it are, so a binary search finds the last. */
function sharedCells(a: Prefix, b: Prefix): number {
  let [low, high] = [0, Math.min(a.length, b.length)];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (a.source.cells[middle] === b.source.cells[middle]) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** The cells that these take together. */
export function countCells(sequences: readonly Sequence[], more?: Prefix): number {
  const prefixes = sequences.map((source): Prefix => ({ source, length: source.cells.length })).concat(more ?? []);
  const own = (prefix: Prefix, at: number): number =>
    prefix.length - Math.max(0, ...prefixes.slice(0, at).map((other) => sharedCells(prefix, other)));
  return prefixes.reduce((sum, prefix, at) => sum + own(prefix, at), 0);
}

/**
 * The one owner of what the KV cache holds: each sequence's tokens, and the cells that they share. Every step and
 * change goes through it. An idle sequence keeps its tokens for reuse until their cells are needed.
 */
export class Sequences {
  readonly all: readonly Sequence[];
  readonly #executor: Executor;
  #cellsInFlight = 0;
  #nextCell = 0;
  #releases = 0;
  #resetsWithoutStep = 0;
  #gaveOutputs = false;

  constructor(executor: Executor, count: number) {
    this.#executor = executor;
    const unused = { busy: false, promptTokens: 0, releasedAt: 0 };
    this.all = Array.from({ length: count }, (_, id) => ({ id, tokens: [], cells: [], ...unused }));
  }

  /** Those of the steps in flight included. */
  get usedCells(): number {
    return countCells(this.all) + this.#cellsInFlight;
  }

  /** The least recently used first. */
  get idle(): Sequence[] {
    return this.all.filter(({ busy }) => !busy).sort((a, b) => a.releasedAt - b.releasedAt);
  }

  /** A reset that could wait does so until the last one has borne a token, so that no prompt restarts for ever. */
  get needsReset(): boolean {
    const condition = this.#executor.condition();
    return condition === "broken" || (condition === "improvable" && (this.#gaveOutputs || this.usedCells === 0));
  }

  /** Repairs the executor, and empties every sequence. No step may be in flight. */
  async reset(): Promise<void> {
    if (++this.#resetsWithoutStep > MAX_RESETS_WITHOUT_A_STEP) {
      this.#resetsWithoutStep = 0;
      throw new TitanError("unavailable", "the stages keep losing their state", {
        hint: "Check the workers with `titan logs`, or use --placement layers.",
      });
    }
    this.#gaveOutputs = false;
    for (const sequence of this.all) Object.assign(sequence, { tokens: [], cells: [] });
    await this.#executor.repair();
    await Promise.all(this.all.map(({ id }) => this.rollback(id, 0)));
  }

  /** Runs one batch. If it fails, its sequences go back to where they were, or as near to that as they can. */
  async step(entries: StepEntry[], options: StepOptions): Promise<StepResult> {
    for (const { sequence, position } of entries) {
      const { length } = this.#at(sequence).tokens;
      if (position === length) continue;
      throw new TitanError("invalid_input", `sequence ${sequence} has ${length} tokens, not ${position}`);
    }
    const cells = entries.reduce((count, { tokens }) => count + tokens.length, 0);
    this.#cellsInFlight += cells;
    try {
      const result = await this.#executor.step(entries, options);
      for (const [at, entry] of entries.entries()) this.#append(entry, result.accepted[at]?.length ?? 0);
      this.#resetsWithoutStep = 0;
      return result;
    } catch (error) {
      await Promise.allSettled(entries.map(({ sequence, position }) => this.rollback(sequence, position)));
      throw error;
    } finally {
      this.#cellsInFlight -= cells;
    }
  }

  /** Leaves at most `length` tokens, and says how many. Some models can only forget everything. */
  rollback(id: number, length: number): Promise<number> {
    return this.copy(id, id, length);
  }

  /** Makes a sequence the first `length` tokens of another, in the same cells. Returns what `rollback` does. */
  async copy(sourceId: number, id: number, length: number): Promise<number> {
    const [{ tokens, cells }, target] = [this.#at(sourceId), this.#at(id)];
    const wanted = Math.max(0, Math.min(length, tokens.length));
    const kept = await this.#executor.change({ sequence: id, source: sourceId, length: wanted });
    Object.assign(target, { tokens: tokens.slice(0, kept), cells: cells.slice(0, kept) });
    return kept;
  }

  /** The most that any sequence holds of a text, short of its last token, whose logits are needed. */
  longestPrefix(text: readonly number[]): Prefix {
    const held = (source: Sequence): number => Math.min(commonPrefix(source.tokens, text), text.length - 1);
    const prefixes = this.all.map((source) => ({ source, length: held(source) }));
    return prefixes.reduce((best, prefix) => (prefix.length > best.length ? prefix : best));
  }

  /** Takes an idle sequence for a prompt: the one whose chat it continues, or else the least recently used. */
  claim(prompt: readonly number[], { source, length }: Prefix): Sequence {
    const continues = !source.busy && length > 0 && length >= source.promptTokens - OPENING_TOKENS;
    return Object.assign(continues ? source : (this.idle[0] as Sequence), { busy: true, promptTokens: prompt.length });
  }

  release(sequence: Sequence): void {
    sequence.busy = false;
    sequence.releasedAt = ++this.#releases;
  }

  #at(id: number): Sequence {
    const sequence = this.all[id];
    if (!sequence) throw new TitanError("invalid_input", `there is no sequence ${id}`);
    return sequence;
  }

  #append({ sequence, tokens, outputs, drafted = 0 }: StepEntry, accepted: number): void {
    const own = this.#at(sequence);
    for (const token of tokens.slice(0, tokens.length - drafted + accepted)) {
      own.tokens.push(token);
      own.cells.push(this.#nextCell++);
    }
    this.#gaveOutputs ||= outputs > 0;
  }
}
