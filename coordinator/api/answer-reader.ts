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
  }

  /** `whole` is false for an answer that was cut off. */
  async end(whole: boolean): Promise<ParsedAnswer> {
    await this.#following;
    const parsed = (await this.#parse(this.#text, !whole)) ?? (await this.#parse(this.#text, true));
    if (!parsed) throw new TitanError("internal", "the model's answer does not have the form of its chat template");
    await this.#report(parsed, whole ? "whole" : "cut");
    return this.answer;
  }

  /** Each parse reads the whole text, off the event loop. Tokens that arrive meanwhile share the next. */
  async #follow(): Promise<void> {
    for (let read = 0; read < this.#text.length; ) {
      read = this.#text.length;
      const parsed = await this.#parse(this.#text, true);
      if (parsed) await this.#report(parsed, "growing");
    }
    this.#following = undefined;
  }

  async #parse(text: string, partial: boolean): Promise<ParsedAnswer | undefined> {
    // Quotes in the prose before a call would hide its brackets.
    if (this.#structured && nestsTooDeep(text.replaceAll('"', ""), MAX_CALL_DEPTH)) return undefined;
    try {
      return await this.#parser.parse(text, partial);
    } catch {
      return undefined;
    }
  }

  async #report(parsed: ParsedAnswer, state: "growing" | "cut" | "whole"): Promise<void> {
    const given = await this.#given;
    const added = (now: string, known: string): string => (now.startsWith(known) ? now.slice(known.length) : "");
    for (const kind of ["reasoning", "content"] as const) {
      const text = added(parsed[kind], (given?.[kind] ?? "") + this.answer[kind]);
      this.answer[kind] += text;
      if (text) this.#onDelta?.({ kind, text });
    }
    for (const [index, call] of parsed.calls.entries()) {
      const isOver = state === "whole" || index + 1 < parsed.calls.length;
      const json = call.arguments || (isOver ? "{}" : "");
      // Until its arguments start, a call's name may still grow.
      if (!json) break;
      const start = this.answer.calls[index] ? undefined : { id: call.id || newCallId(), name: call.name };
      if (start) this.answer.calls.push({ ...start, arguments: "" });
      const known = this.answer.calls[index] as ParsedAnswer["calls"][number];
      const text = added(json, known.arguments);
      known.arguments += text;
      if (text || start) this.#onDelta?.({ kind: "call", index, text, ...(start && { start }) });
    }
  }
}
