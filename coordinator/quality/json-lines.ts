import { TitanError } from "../../core/errors.js";
import { isMapping } from "../../core/yaml-schema.js";

/** Four million tokens or so. */
const MAX_LINE_LENGTH = 16e6;
/** Blank lines, comments, code fences, and the brackets of an array that has a record on each line. */
const NO_RECORD = /^\s*(#|\/\/|```|[[\]]?\s*$)/;

/** The object on a line, or undefined if it holds anything else. */
export function objectOn(line: string): Record<string, unknown> | undefined {
  try {
    const value: unknown = JSON.parse(line);
    return isMapping(value) ? value : undefined;
  } catch {
    return undefined;
  }
}

/** Reads each record. `read` gives undefined for one that it cannot use, and `hint` shows a good one. */
export async function* jsonLines<Item>(
  pieces: AsyncIterable<string> | Iterable<string>,
  { what, hint }: { what: string; hint: string },
  read: (fields: Record<string, unknown>) => Item | undefined,
): AsyncGenerator<Item> {
  let number = 0;
  let rest = "";
  const fault = (reason: string): TitanError =>
    new TitanError("invalid_input", `${what}, line ${number}: ${reason}`, { hint });
  function* itemsOf(lines: string[]): Generator<Item> {
    for (const line of lines) {
      number++;
      if (NO_RECORD.test(line)) continue;
      const fields = objectOn(line.trim().replace(/,$/, ""));
      const item = fields && read(fields);
      if (item === undefined) throw fault(fields ? "a field is missing or empty" : "not a JSON object");
      yield item;
    }
  }
  for await (const piece of pieces) {
    const lines = piece.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop() ?? "";
    yield* itemsOf(lines);
    if (rest.length <= MAX_LINE_LENGTH) continue;
    number++;
    throw fault(`over the limit of ${MAX_LINE_LENGTH} characters`);
  }
  yield* itemsOf([rest]);
}
