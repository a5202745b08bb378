import { commonPrefix } from "../../../core/common-prefix.js";
import { TitanError } from "../../../core/errors.js";
import type { StepEntry, StepResult } from "../../../native/engine.js";
import { applyChange, type SequenceChange } from "../../../native/stage.js";
import type { Stage } from "./stage.js";

interface Sequence {
  tokens: number[];
  /** How many of them every stage's KV cache holds. */
  held: number;
}

/** The tokens of each sequence, from which a lost KV cache is rebuilt. It mirrors every change on every stage. */
export class Transcript {
  readonly #sequences: Sequence[];
  readonly #engine: Parameters<typeof applyChange>[0];
  readonly #stages: () => Stage[];

  /** `engine` is the last stage. */
  constructor(count: number, engine: Parameters<typeof applyChange>[0], stages: () => Stage[]) {
    this.#sequences = Array.from({ length: count }, () => ({ tokens: [], held: 0 }));
    this.#engine = engine;
    this.#stages = stages;
  }

  #at(id: number): Sequence {
    const sequence = this.#sequences[id];
    if (!sequence) throw new TitanError("invalid_input", `there is no sequence ${id}`);
    return sequence;
  }

  /** Changes the caches alone. All stages have the same kind of memory, so the last one speaks for them. */
  async #changeCaches({ sequence, source, length }: SequenceChange): Promise<number> {
    const target = this.#at(sequence);
    target.held = Math.min(length, this.#at(source).held);
    const change = { sequence, source, length: target.held };
    for (const stage of this.#stages()) stage.change(change);
    const kept = await applyChange(this.#engine, change);
    target.held = Math.min(target.held, kept);
    return target.held;
  }

  /** A caller's rollback or copy. It resolves to the sequence's new length. */
  async change(change: SequenceChange): Promise<number> {
    const target = this.#at(change.sequence);
    target.tokens = this.#at(change.source).tokens.slice(0, change.length);
    target.tokens.length = await this.#changeCaches(change);
    return target.tokens.length;
  }

  /** Takes out of the caches whatever a step that failed has left in them. */
  async undo(entries: StepEntry[]): Promise<void> {
    await Promise.all(
      entries.map(({ sequence }) => this.#changeCaches({ sequence, source: sequence, length: Infinity })),
    );
  }

  /** Empties the caches, and keeps the tokens. */
  async clearCaches(): Promise<void> {
    await Promise.all(
      this.#sequences.map((_, sequence) => this.#changeCaches({ sequence, source: sequence, length: 0 })),
    );
  }

  /** The entry that must run before this one can, if the caches lack some of its past. Prefixes are shared again. */
  async missing({ sequence, position }: StepEntry): Promise<StepEntry | undefined> {
    const own = this.#at(sequence);
    if (position !== own.tokens.length) {
      throw new TitanError("invalid_input", `sequence ${sequence} has ${own.tokens.length} tokens, not ${position}`);
    }
    if (own.held === position) return undefined;
    const shared = this.#sequences.map(({ tokens, held }) => Math.min(held, commonPrefix(tokens, own.tokens)));
    const length = Math.max(...shared);
    if (length > own.held) await this.#changeCaches({ sequence, source: shared.indexOf(length), length });
    const tokens = own.tokens.slice(own.held);
    return tokens.length > 0 ? { sequence, position: own.held, tokens, outputs: 0, sample: false } : undefined;
  }

  /** Notes a step that every stage has run. The last stage has forgotten the wrong guesses, and the others follow. */
  record(entries: StepEntry[], accepted: StepResult["accepted"] = []): void {
    for (const [entry, { sequence, position, tokens, drafted = 0 }] of entries.entries()) {
      const own = this.#at(sequence);
      const kept = tokens.slice(0, tokens.length - drafted + (accepted[entry]?.length ?? 0));
      for (const [at, token] of kept.entries()) own.tokens[position + at] = token;
      own.held = position + kept.length;
      if (kept.length === tokens.length) continue;
      for (const stage of this.#stages()) stage.change({ sequence, source: sequence, length: own.held });
    }
  }
}
