/** A longer match says no more about what follows it. */
export const LONGEST_MATCH = 32;

export interface Continuation {
  /** How many of the text's last tokens stood before these. */
  matched: number;
  tokens: number[];
}

/** Finds the longest earlier copy of the text's end, the latest of equals, and gives what followed it. */
export function lookUp(text: readonly number[], count: number): Continuation {
  const last = text.length - 1;
  let [matched, from] = [0, 0];
  for (let end = last - 1; end >= matched && matched < LONGEST_MATCH; end--) {
    let length = 0;
    while (length < LONGEST_MATCH && length <= end && text[end - length] === text[last - length]) length++;
    if (length > matched) [matched, from] = [length, end + 1];
  }
  // A copy that reaches the end of the text is a loop, and goes round again.
  const following = (_: unknown, at: number): number => text[from + (at % (text.length - from))] as number;
  return { matched, tokens: matched > 0 ? Array.from({ length: count }, following) : [] };
}
