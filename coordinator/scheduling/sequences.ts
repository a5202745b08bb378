import { commonPrefix } from "../../core/common-prefix.js";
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
