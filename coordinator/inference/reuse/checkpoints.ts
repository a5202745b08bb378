/** The latest few of a sequence serve its next turn and a retry. */
const LATEST_KEPT = 2;

interface Holder {
  cells: readonly number[];
}

export interface Checkpoint {
  /** The same on every node. */
  readonly slot: number;
  readonly length: number;
  /** The cell of its last token. It serves every sequence that has this cell, and no other. */
  readonly cell: number;
  /** It follows a system prompt, which new chats share. */
  readonly shared: boolean;
  usedAt: number;
}

/** Which slot holds which checkpoint. The nodes hold the state itself, each for its own layers. */
export class Checkpoints {
  readonly #slots: (Checkpoint | undefined)[];
  #uses = 0;

  constructor(slots: number) {
    this.#slots = Array(slots).fill(undefined);
  }

  /** Those that serve a sequence, the shortest first. */
  of({ cells }: Holder): Checkpoint[] {
    const serving = this.#slots.filter((one): one is Checkpoint => !!one && cells[one.length - 1] === one.cell);
    return serving.sort((a, b) => a.length - b.length);
  }

  /** The last one within a sequence's first `length` tokens. */
  latest(sequence: Holder, length = Infinity): Checkpoint | undefined {
    return this.of(sequence).findLast((one) => one.length <= length);
  }

  use(checkpoint: Checkpoint): void {
    checkpoint.usedAt = ++this.#uses;
  }

  /**
   * Takes a slot for the end of a sequence: one that serves nobody, or else the least recently used, sparing the system
   * prompts' and each sequence's latest while there are others. Undefined if it has one there, or there are no slots.
   */
  add(sequence: Holder, all: readonly Holder[], shared: boolean): Checkpoint | undefined {
    const { length } = sequence.cells;
    if (this.#slots.length === 0 || length === 0 || this.latest(sequence)?.length === length) return undefined;
    const lists = all.map((one) => this.of(one));
    const [serving, latest] = [new Set(lists.flat()), new Set(lists.flatMap((list) => list.slice(-LATEST_KEPT)))];
    const worth = this.#slots.map((one) => {
      if (!one || !serving.has(one)) return 0;
      return one.usedAt + (one.shared || latest.has(one) ? this.#uses : 0);
    });
    const at = worth.indexOf(Math.min(...worth));
    this.#slots[at] = {
      slot: at + 1,
      length,
      cell: sequence.cells[length - 1] as number,
      shared,
      usedAt: ++this.#uses,
    };
    return this.#slots[at];
  }
}
