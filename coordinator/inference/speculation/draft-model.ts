import { commonPrefix } from "../../../core/common-prefix.js";
import { sum } from "../../../core/statistics.js";
import { addon } from "../../../native/addon.js";
import type { Engine } from "../../../native/engine.js";
import { cacheSettings } from "../options.js";
import { MAX_DRAFTED } from "./depth.js";
import type { DraftFile } from "./draft-file.js";
import type { Answer, Drafted, Drafter, Order, Outlook } from "./drafter.js";

/** A step's first guess often follows a wrong one, so it is measured apart from the others. */
const [FIRST, LATER] = [0, 1];

/** A small model that guesses greedily. Its sequences have the target's numbers, and catch up only when asked. */
export class DraftModel implements Drafter {
  readonly #file: DraftFile;
  readonly #engine: Engine = addon().createEngine({ send: () => {}, cancel: () => {} });
  /** By sequence, the tokens that it holds. */
  readonly #held: number[][];
  readonly #targetWords: number;
  #words = 0;

  constructor(file: DraftFile, targetWords: number) {
    this.#file = file;
    this.#targetWords = targetWords;
    this.#held = Array.from({ length: file.context.sequences }, () => []);
  }

  async load(): Promise<void> {
    await this.#engine.load({
      ...this.#file.model,
      context: this.#file.context,
      spin: false,
      cache: { ...cacheSettings({}), budgetBytes: 0 },
      routing: { predictor: { kind: "none" }, bias: 0, keep: 0, recordedGuesses: 0 },
      wire: "fast",
      nodeCount: 1,
      hedge: false,
    });
    this.#words = this.#engine.vocabularySize();
    await Promise.all(this.#held.map((_, sequence) => this.#engine.setSampler(sequence, { temperature: 0 }, [])));
  }

  prior(): number {
    return 0.7;
  }

  /** Its sequences share no prefixes, so answers that fit the target's context may be too long for this one. */
  foresee(_: Answer, count: number, all: readonly Answer[]): Outlook {
    const fits = sum(all.map(({ tokens }) => tokens.length + MAX_DRAFTED)) <= this.#file.context.contextTokens;
    return { kinds: Array.from({ length: fits ? count : 0 }, (_, at) => (at === 0 ? FIRST : LATER)), free: [] };
  }

  async draft(orders: Order[], all: readonly Answer[], signal?: AbortSignal): Promise<Drafted> {
    const runs = orders.map(({ answer, depth }) => ({ answer, depth, tokens: [] as number[] }));
    const startMs = performance.now();
    let going = runs.filter(({ depth }) => depth > 0);
    if (going.length > 0) await this.#forgetWhatIsOver(all);
    for (const { answer } of going) await this.#catchUp(answer, signal);
    const caughtUpMs = performance.now();
    while (going.length > 0) {
      signal?.throwIfAborted();
      const feeds = going.map(({ answer: { sequence, tokens: text }, tokens }) => ({
        sequence,
        tokens: tokens.length > 0 ? tokens.slice(-1) : text.slice(this.#held[sequence]?.length),
      }));
      const sampled = await this.#feed(feeds, true);
      going = going.filter(({ tokens, depth }, at) => {
        const token = sampled[at] as number;
        return token >= 0 && token < this.#targetWords && tokens.push(token) < depth;
      });
    }
    const drafts = runs.map(({ tokens }) => tokens);
    return { drafts, draftMs: performance.now() - caughtUpMs, catchUpMs: caughtUpMs - startMs };
  }

  /** Leaves in each sequence only what its answer has come to say. An idle one stays while there is room. */
  async #forgetWhatIsOver(all: readonly Answer[]): Promise<void> {
    const texts = new Map(all.map(({ sequence, tokens }) => [sequence, tokens]));
    const wanted = this.#held.map((held, sequence) => (texts.get(sequence) ?? held).length + MAX_DRAFTED);
    const crowded = sum(wanted) > this.#file.context.contextTokens;
    for (const [sequence, held] of this.#held.entries()) {
      const text = texts.get(sequence);
      const kept = text ? Math.min(commonPrefix(held, text), text.length - 1) : crowded ? 0 : held.length;
      if (kept < held.length)
        held.length = await this.#engine.changeSequence({ sequence, source: sequence, length: kept });
    }
  }

  /** The last two tokens are left for the first guess's step, as they are after a draft that was all right. */
  async #catchUp({ sequence, tokens: text }: Answer, signal?: AbortSignal): Promise<void> {
    const held = this.#held[sequence] as number[];
    while (text.length - held.length > 2) {
      signal?.throwIfAborted();
      const end = Math.min(text.length - 1, held.length + this.#file.context.chunkTokens);
      await this.#feed([{ sequence, tokens: text.slice(held.length, end) }], false);
    }
  }

  async #feed(feeds: { sequence: number; tokens: number[] }[], sample: boolean): Promise<number[]> {
    const entries = feeds.map(({ sequence, tokens }) => ({
      sequence,
      position: this.#held[sequence]?.length ?? 0,
      tokens: tokens.map((token) => (token < this.#words ? token : 0)),
      outputs: Number(sample),
      sample,
    }));
    const { sampled } = await this.#engine.step(entries, false);
    for (const { sequence, tokens } of feeds) this.#held[sequence]?.push(...tokens);
    return sampled;
  }

  close(): Promise<void> {
    return this.#engine.dispose();
  }
}
