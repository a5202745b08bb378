import { extname } from "node:path";
import { TitanError } from "../../core/errors.js";
import { firstObjectIn, type JsonRecord, jsonRecordsIn } from "../../core/json-records.js";
import { textOf } from "../../core/text-of.js";
import { foldKey, isMapping } from "../../core/yaml-schema.js";
import type { Split, Workload, WorkloadPrompt } from "./workload.js";
import { DEFAULT_OUTPUT_LENGTHS, fieldOf, MAX_PROMPTS, readPrompt } from "./workload-schema.js";

/** Of the prompts that name no split, every third is held out. */
const HELDOUT_EVERY = 3;
const LINE_HINT = 'Write each line as {"prompt": "TEXT"}, {"turns": [...]} or {"messages": [...]}.';

function splitOf(named: unknown, place: number): Split {
  if (named === undefined) return place % HELDOUT_EVERY === 0 ? "heldout" : "fit";
  const split = foldKey(textOf(named));
  if (split === "fit" || split === "heldout") return split;
  throw new TitanError("invalid_input", `unknown split "${textOf(named)}"`, { hint: "Choose fit or heldout." });
}

/** Spaces at the end of a line are unseen, but would change the last token. */
function entriesOf(text: string, path: string): JsonRecord[] {
  if (!/^\.(jsonl?|ndjson)$/i.test(extname(path)) && !firstObjectIn(text)) {
    return text.split("\n").flatMap((line, at) => (line.trim() ? [{ line: at + 1, value: line.trimEnd() }] : []));
  }
  const records: JsonRecord[] = [];
  for (const record of jsonRecordsIn(text)) {
    records.push(record);
    if (record.value === undefined) break;
  }
  // In a .json file, a list on one line holds prompts and not turns.
  const [only, ...others] = records;
  const isList = /^\.json$/i.test(extname(path)) && others.length === 0 && Array.isArray(only?.value);
  return isList ? (only.value as unknown[]).map((value) => ({ line: only.line, value })) : records;
}

/** A prompt on each line: as it stands, or as JSON. Those that name no family are of `defaultFamily`. */
export function parsePromptLines(text: string, path: string, defaultFamily: string): Workload {
  const lines = entriesOf(text, path);
  if (lines.length === 0 || lines.length > MAX_PROMPTS) {
    throw new TitanError("invalid_input", `${path} has ${lines.length} prompts`, {
      hint: `Give it from 1 to ${MAX_PROMPTS}, one on each line.`,
    });
  }
  const counts = new Map<string, number>();
  const count = (key: string): number => counts.set(key, (counts.get(key) ?? 0) + 1).get(key) as number;
  const read = (value: unknown): WorkloadPrompt => {
    const fields = isMapping(value) ? value : { prompt: value };
    const prompt = fieldOf(fields, "messages", "turns", "prompt", "text", "question", "instruction");
    if (prompt === undefined) {
      throw new TitanError("invalid_input", value === undefined ? "not JSON" : "no prompt", { hint: LINE_HINT });
    }
    const family = textOf(fieldOf(fields, "family", "category") ?? defaultFamily);
    const split = splitOf(fieldOf(fields, "split"), count(`\n${family}`));
    const chat = Array.isArray(prompt) || String(fieldOf(fields, "template")).toLowerCase() === "chat";
    return { id: `${family}/${split}/${count(`${family}/${split}`)}`, family, split, ...readPrompt(prompt, chat, []) };
  };
  const prompts = lines.map(({ line, value }) => {
    try {
      return read(value);
    } catch (error) {
      if (!(error instanceof TitanError)) throw error;
      throw new TitanError("invalid_input", `${path}, line ${line}: ${error.message}`, { hint: error.hint });
    }
  });
  return { outputLengths: DEFAULT_OUTPUT_LENGTHS, prompts };
}
