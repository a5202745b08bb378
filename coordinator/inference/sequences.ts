import { commonPrefix } from "../../core/common-prefix.js";
import { TitanError } from "../../core/errors.js";
import type { StepEntry, StepResult } from "../../native/engine.js";
import type { SequenceChange } from "../../native/kv-cache.js";
import type { Segment, SegmentCall } from "../../native/segment-store.js";
import { Checkpoints } from "./reuse/checkpoints.js";
import type { ReusePlan } from "./reuse/plan.js";
import { stepAndRedo } from "./speculation/redo.js";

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
  /** Whether a step's sequences share batches. llama.cpp then moves other sequences' recurrent states out of their way. */
  readonly mixesSequences: boolean;
  /** Resolves to the sequence's new length. */
  change(change: SequenceChange): Promise<number>;
  /** Passes a call to every node's part of the prompt cache. Resolves to the segments that any of them lacks. */
  callStores(call: SegmentCall): Promise<number[]>;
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
  /** Its steps in flight and its changes under way. The cache is then ahead of `tokens`. */
  stepping: number;
  changing: number;
  /** How much of its last request's prompt the next turn should repeat, and when that request ended. */
  repeatedTokens: number;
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
  readonly checkpoints: Checkpoints;
  readonly #executor: Executor;
  readonly #cuts: ReusePlan["cuts"];
  readonly #redoSlot: number;
  #cellsInFlight = 0;
  #nextCell = 0;
  #releases = 0;
  #resetsWithoutStep = 0;
  #gaveOutputs = false;

  /** With `redoes`, wrong guesses are undone from checkpoints, for which each sequence has a slot after the plan's. */
  constructor(executor: Executor, count: number, { cuts, slots }: ReusePlan, redoes = false) {
    this.#redoSlot = redoes ? slots + 1 : 0;
    this.checkpoints = new Checkpoints(slots);
    this.#executor = executor;
    this.#cuts = cuts;
    const unused = { busy: false, stepping: 0, changing: 0, repeatedTokens: 0, releasedAt: 0 };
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

  get isImprovable(): boolean {
    return this.#executor.condition() === "improvable";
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
    const stepped = entries.map(({ sequence }) => this.#at(sequence));
    this.#cellsInFlight += cells;
    for (const sequence of stepped) sequence.stepping++;
    try {
      const result: StepResult & { sound?: boolean } = await (this.#redoSlot && entries.some(({ drafted }) => drafted)
        ? stepAndRedo(this.#executor, this.#redoSlot, entries, options)
        : this.#executor.step(entries, options));
      if (result.sound === false) await this.#undo(stepped);
      else for (const [at, entry] of entries.entries()) this.#append(entry, result.accepted[at]?.length ?? 0);
      this.#resetsWithoutStep = 0;
      return result;
    } catch (error) {
      await this.#undo(stepped);
      throw error;
    } finally {
      this.#cellsInFlight -= cells;
      for (const sequence of stepped) sequence.stepping--;
    }
  }

  async #undo(stepped: Sequence[]): Promise<void> {
    const hurtsOthers = this.#cuts === "checkpoint" && this.#executor.mixesSequences && stepped.length > 1;
    const hurt = hurtsOthers ? this.all : stepped;
    await Promise.allSettled(hurt.map((one) => this.#change(one, one, this.#soundLength(one, one.tokens.length))));
  }

  /** Leaves at most `length` tokens, and says how many. Some models can only go back to a checkpoint. */
  rollback(id: number, length: number): Promise<number> {
    return this.copy(id, id, length);
  }

  /** Makes a sequence the first `length` tokens of another, in the same cells. Returns what `rollback` does. */
  async copy(sourceId: number, id: number, length: number): Promise<number> {
    const source = this.#at(sourceId);
    return this.#change(source, this.#at(id), this.#usableLength(source, Math.max(0, length)));
  }

  /** Keeps a sequence's recurrent and sliding-window state as it is now. `shared` is for the end of a system prompt. */
  checkpoint(sequence: Sequence, shared = false): void {
    const { id, tokens } = sequence;
    const added = this.checkpoints.add(sequence, this.all, shared);
    if (!added) return;
    // A node that misses it keeps less at the next rollback, which its answer or the next step then shows.
    this.#executor.change({ sequence: id, source: id, length: tokens.length, save: added.slot }).catch(() => {});
  }

  callStores(call: SegmentCall): Promise<number[]> {
    return this.#executor.callStores(call);
  }

  /** Makes an empty sequence `tokens`, from every node's disk. If some node lacks segments, it names those instead. */
  async restore(sequence: Sequence, tokens: number[], segments: Segment[]): Promise<number[]> {
    const lacking = await this.callStores({ kind: "restore", sequence: sequence.id, segments });
    if (lacking.length === 0) Object.assign(sequence, { tokens, cells: tokens.map(() => this.#nextCell++) });
    if (lacking.length === 0 && this.#cuts !== "anywhere") this.checkpoint(sequence);
    else await this.rollback(sequence.id, sequence.tokens.length);
    return lacking;
  }

  /** The most of a text that a sequence can go on from, short of its last token, whose logits are needed. */
  longestPrefix(text: readonly number[], sources: readonly Sequence[] = this.all): Prefix {
    const held = (source: Sequence): number => Math.min(commonPrefix(source.tokens, text), text.length - 1);
    const prefixes = sources.map((source) => ({ source, length: this.#usableLength(source, held(source)) }));
    return prefixes.reduce((best, prefix) => (prefix.length > best.length ? prefix : best));
  }

  /** The idle sequence for a prompt: the one whose chat it continues, or else the least recently used. */
  choose({ source, length }: Prefix): { sequence: Sequence; evicts: boolean } {
    const continues = !source.busy && length > 0 && length >= source.repeatedTokens;
    return { sequence: continues ? source : (this.idle[0] as Sequence), evicts: !continues };
  }

  /** The answer opens after `opening` of the prompt's tokens. */
  claim(sequence: Sequence, promptTokens: number, opening: number): void {
    sequence.busy = true;
    sequence.repeatedTokens = Math.min(opening, promptTokens - OPENING_TOKENS);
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

  /** The most of a sequence's first `length` tokens that can be gone on from. A window may yet give less. */
  #usableLength(sequence: Sequence, length: number): number {
    const held = sequence.tokens.length;
    return length >= held && sequence.stepping === 0 ? held : this.#soundLength(sequence, Math.min(length, held));
  }

  /** The same, where the sequence's own recurrent state is of no use. */
  #soundLength(sequence: Sequence, length: number): number {
    return this.#cuts === "checkpoint" ? (this.checkpoints.latest(sequence, length)?.length ?? 0) : length;
  }

  async #change(source: Sequence, target: Sequence, length: number): Promise<number> {
    const { tokens, cells } = source;
    const checkpoint = this.checkpoints.latest(source, length);
    if (checkpoint) this.checkpoints.use(checkpoint);
    target.changing++;
    try {
      const change = { sequence: target.id, source: source.id, length, restore: checkpoint?.slot };
      const kept = await this.#executor.change(change);
      Object.assign(target, { tokens: tokens.slice(0, kept), cells: cells.slice(0, kept) });
      return kept;
    } finally {
      target.changing--;
    }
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
