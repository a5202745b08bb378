import type { Vocabulary } from "../../../native/engine.js";
import type { ReusePlan } from "./plan.js";

/** A turn's mark lies this far before its text, clear of its header and of tokens that merge across the seam. */
const LEAD_TOKENS = 8;
/** A prompt gets a checkpoint at least this often, wherever a step ends anyway. */
export const INTERVAL_TOKENS = 2048;
/** Of a history that comes all at once, only the latest turns get a checkpoint each. */
const LATEST_TURNS = 12;

/** The places where a later prompt is likely to part from this one, as counts of tokens. */
export interface Marks {
  /** Before each message that follows the system prompt and the tools. */
  turns: number[];
  /** Before the tokens that open the answer, which a template often writes otherwise once the answer is history. */
  opening: number;
}

/** Where a message last starts and ends before `end`, or -1. It is never part of a word, as "hi" is of "<think>". */
function lastPlaceOf(message: string, text: string, end: number): number {
  const joins = (place: number): boolean => /^[a-z]{2}$/i.test(text.slice(Math.max(0, place - 1), place + 1));
  for (let latest = end - message.length; message && latest >= 0; ) {
    const start = text.lastIndexOf(message, latest);
    if (start < 0 || !(joins(start) || joins(start + message.length))) return start;
    latest = start - 1;
  }
  return -1;
}

/** Finds the messages and the answer's `opening` in a prompt's tokens, whatever its template. */
export function findMarks(
  vocabulary: Pick<Vocabulary, "piece">,
  tokens: readonly number[],
  messages: readonly { role: string; content: string }[],
  opening: string,
): Marks {
  // As Latin-1, so that a character is a byte: a token may be part of one.
  const pieces = new Map(
    [...new Set(tokens)].map((token) => [token, vocabulary.piece(token, true).toString("latin1")]),
  );
  const text = tokens.map((token) => pieces.get(token)).join("");
  let [count, offset] = [tokens.length, text.length];
  const tokensBefore = (place: number): number => {
    while (count > 0 && offset > place) offset -= pieces.get(tokens[--count] as number)?.length ?? 0;
    return count;
  };
  let end = Math.max(0, text.length - Buffer.byteLength(opening));
  const marks: Marks = { turns: [], opening: Math.min(tokensBefore(end), tokens.length - 1) };
  const firstTurn = messages.findIndex(({ role }) => role !== "system" && role !== "developer");
  // From the end, since a short message may well occur in the tools' descriptions too.
  for (const { content } of messages.slice(firstTurn).toReversed()) {
    const start = lastPlaceOf(Buffer.from(content.trim()).toString("latin1"), text, end);
    if (start < 0) continue;
    end = start;
    marks.turns.unshift(Math.max(0, tokensBefore(start) - LEAD_TOKENS));
  }
  return marks;
}

/**
 * The lengths at which steps end for a checkpoint, when a prompt is read from `start`. An earlier prompt parted from it
 * at `parting`. Where experts stream, each step reads them again, so older turns get none.
 */
export function chooseStops(
  { turns, opening }: Marks,
  { start, parting, streams }: { start: number; parting: number; streams: boolean },
  { slots, spacing }: ReusePlan,
): number[] {
  if (slots === 0) return [];
  const latest = streams ? 1 : Math.max(1, Math.min(LATEST_TURNS, slots - 4));
  const stops: number[] = [];
  for (const mark of [...turns.slice(0, 1), ...turns.slice(-latest), parting].sort((a, b) => a - b)) {
    if (mark - (stops.at(-1) ?? start) > spacing && mark < opening) stops.push(mark);
  }
  return opening > start ? [...stops, opening] : stops;
}
