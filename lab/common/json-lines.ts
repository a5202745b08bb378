import { TitanError } from "../../core/errors.js";
import { type JsonRecord, JsonRecords, MAX_RECORD_LENGTH } from "../../core/json-records.js";
import { isMapping } from "../../core/yaml-schema.js";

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
  const records = new JsonRecords();
  let wholeLines = 0;
  let rest = "";
  const fault = (line: number, reason: string): TitanError =>
    new TitanError("invalid_input", `${what}, line ${line}: ${reason}`, { hint });
  const itemOf = ({ line, value }: JsonRecord): Item => {
    if (!isMapping(value)) throw fault(line, "not a JSON object");
    const item = read(value);
    if (item === undefined) throw fault(line, "a field is missing or empty");
    return item;
  };
  for await (const piece of pieces) {
    const lines = piece.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop() ?? "";
    wholeLines += lines.length;
    for (const line of lines) yield* records.push(line).map(itemOf);
    if (rest.length > MAX_RECORD_LENGTH)
      throw fault(wholeLines + 1, `over the limit of ${MAX_RECORD_LENGTH} characters`);
  }
  yield* [...records.push(rest), ...records.end()].map(itemOf);
}
