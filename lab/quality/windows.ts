import { type Message, makePrompt } from "../../coordinator/inference/prompt.js";
import { TitanError } from "../../core/errors.js";
import type { Vocabulary } from "../../native/engine.js";
import { type Corpus, documentsOf } from "./corpus.js";
import { textChunks } from "./text-chunks.js";

/** llama-perplexity's default. */
export const DEFAULT_WINDOW_TOKENS = 512;
/** Half of it is context, and a standard error needs a few tokens. */
export const MIN_WINDOW_TOKENS = 8;
/** Text with no space in this many characters is cut where it stands. */
const MAX_UNCUT_LENGTH = 1 << 16;

/** How a corpus is cut up. */
export interface Windowing {
  windowTokens: number;
  /** The most windows of each corpus. */
  maxWindows?: number | undefined;
}

/** As in llama-perplexity, the first half of a window is only context: position `first` predicts the first scored token. */
export function scoredPart(windowTokens: number): { first: number; count: number } {
  const first = windowTokens >> 1;
  return { first, count: windowTokens - 1 - first };
}

/** The tokens of text that goes on from other text: no start token, and no space that the tokenizer puts first. */
async function continuation(vocabulary: Vocabulary, text: string): Promise<number[]> {
  const lead = text.startsWith(" ") ? "a" : "\n";
  const [before, all] = await Promise.all([vocabulary.tokenize(lead), vocabulary.tokenize(lead + text)]);
  const differs = before.findIndex((token, at) => token !== all[at]);
  return all.slice(differs < 0 ? before.length : differs);
}

/** Cuts before a space between two words, where no tokenizer merges, so the tokens are those of the whole text. */
async function* textTokens(vocabulary: Vocabulary, pieces: AsyncIterable<string>): AsyncGenerator<number[]> {
  let started = false;
  const tokenize = (text: string): Promise<number[]> =>
    started ? continuation(vocabulary, text) : vocabulary.tokenize(text);
  let held = "";
  for await (const piece of pieces) {
    held += piece;
    const cut = /^.*\p{L}(?= \p{L})/su.exec(held)?.[0].length ?? (held.length > MAX_UNCUT_LENGTH ? held.length : 0);
    if (cut === 0) continue;
    yield await tokenize(held.slice(0, cut));
    [started, held] = [true, held.slice(cut)];
  }
  if (held) yield await tokenize(held);
}

async function documentTokens(vocabulary: Vocabulary, document: string | Message[]): Promise<number[]> {
  if (typeof document === "string") return document.trim() ? vocabulary.tokenize(`${document}\n\n`) : [];
  const asked = document.findLastIndex(({ role }) => role === "user") + 1;
  const { tokens } = await makePrompt(vocabulary, document.slice(0, asked));
  const answer = document.slice(asked).map(({ content }) => `${content}\n`);
  return [...tokens, ...(await continuation(vocabulary, answer.join("")))];
}

async function* tokensOf(vocabulary: Vocabulary, corpus: Corpus): AsyncGenerator<number[]> {
  if (corpus.form === "text") yield* textTokens(vocabulary, textChunks(corpus.path, corpus.encoding));
  else for await (const document of documentsOf(corpus)) yield await documentTokens(vocabulary, document);
}

/** Whole windows, as llama-perplexity cuts them. A corpus that is shorter than one window gives one short window. */
export async function* windowsOf(
  vocabulary: Vocabulary,
  corpus: Corpus,
  { windowTokens, maxWindows = Infinity }: Windowing,
): AsyncGenerator<number[]> {
  const start = (await vocabulary.tokenize("")).slice(0, 1);
  let window: number[] = [];
  let count = 0;
  for await (const tokens of tokensOf(vocabulary, corpus)) {
    for (const token of tokens) {
      if (window.push(window.length === 0 ? (start[0] ?? token) : token) < windowTokens) continue;
      yield window;
      window = [];
      if (++count >= maxWindows) return;
    }
  }
  if (count > 0) return;
  if (window.length < MIN_WINDOW_TOKENS) {
    const size =
      window.length === 0 ? "is empty" : `has ${window.length} tokens, under the minimum of ${MIN_WINDOW_TOKENS}`;
    throw new TitanError("invalid_input", `the corpus ${corpus.path} ${size}`, {
      hint: "Give a page of text or more.",
    });
  }
  yield window;
}
