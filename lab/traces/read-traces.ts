import { existsSync } from "node:fs";
import { readdir, stat } from "node:fs/promises";
import { dirname, join, parse } from "node:path";
import { errnoOf, TitanError } from "../../core/errors.js";
import { expandHome } from "../../core/paths.js";
import { readTextFile } from "../../core/text-file.js";
import { MiB } from "../../core/units.js";
import { badTrace, checkShape } from "../../models/routing/shape.js";
import { INDEX_NAME, readIndex, readIndexed } from "./formats/index-file.js";
import { parseJsonLines } from "./formats/json-lines.js";
import { readNpzPrompt } from "./formats/npz-prompt.js";
import { parseRouteCsv } from "./formats/route-csv.js";
import type { Trace, Wanted } from "./trace.js";

/** Just below the longest string that Node can hold. */
const MAX_TEXT_BYTES = 500 * MiB;
/** Ten times the largest model's. Every replay has tables of this size. */
const MAX_ALL_EXPERTS = 2 ** 18;
const WHAT_IS_READ = "Name a folder with an index.json, or .npz, .jsonl or .csv files of routing.";

/** One prompt of a folder, described by the index beside it if there is one. */
async function readLoneNpz(path: string, wanted: Wanted): Promise<Trace> {
  const { name } = parse(path);
  const indexPath = join(dirname(path), INDEX_NAME);
  const index = existsSync(indexPath) ? await readIndex(indexPath) : undefined;
  const listed = index?.prompts.find((prompt) => prompt.name === name);
  const { shape, arrays } = await readNpzPrompt(path, listed && index, wanted);
  const prompt = { name, family: name, split: undefined, ...listed, ...arrays };
  return { ...(listed && index), ...shape, source: path, prompts: [prompt] };
}

async function readFileTrace(path: string, wanted: Wanted): Promise<Trace> {
  if (/\.npz$/i.test(path)) return readLoneNpz(path, wanted);
  if (/(^|\/)[^/]*index[^/]*\.json$/i.test(path)) return readIndexed(await readIndex(path), wanted);
  const text = await readTextFile(path, "trace", MAX_TEXT_BYTES);
  if (text.includes("\0")) throw badTrace(path, "it is not a routing trace", WHAT_IS_READ);
  return text.trimStart().startsWith("{") ? parseJsonLines(text, path) : parseRouteCsv(text, path);
}

async function filesOf(path: string): Promise<string[]> {
  const info = await stat(path).catch((error: unknown) => {
    if (errnoOf(error) !== "ENOENT") throw error;
    throw new TitanError("not_found", `the trace ${path} does not exist`, {
      hint: "Check the path, or make one with `titan trace collect`.",
    });
  });
  if (!info.isDirectory()) return [path];
  const names = (await readdir(path)).sort();
  const index = names.find((name) => name.toLowerCase() === INDEX_NAME);
  const found = index ? [index] : names.filter((name) => /^[^.].*\.(npz|jsonl|csv)$/i.test(name));
  if (found.length === 0) throw badTrace(path, "the folder holds no trace", WHAT_IS_READ);
  return found.map((name) => join(path, name));
}

/** Reads files and folders of one model as one trace. */
export async function readTraces(paths: readonly string[], wanted: Wanted = {}): Promise<Trace> {
  const traces: Trace[] = [];
  for (const path of paths) {
    for (const file of await filesOf(expandHome(path))) traces.push(await readFileTrace(file, wanted));
  }
  const widest = traces.reduce((best, trace) => (trace.experts > best.experts ? trace : best));
  const first = traces.find((trace) => trace.statesExperts) ?? widest;
  for (const trace of traces) checkShape(trace.source, trace, first.source, first);
  if (first.layers * first.experts > MAX_ALL_EXPERTS) {
    const fault = `${first.layers} layers of ${first.experts} experts are over the limit of ${MAX_ALL_EXPERTS} in all`;
    throw badTrace(first.source, fault, "Check the trace's shape and its ids.");
  }
  const prompts = traces.flatMap((trace) => trace.prompts).filter(({ flags }) => flags.length > 0);
  if (prompts.length === 0) throw badTrace(first.source, "it has no tokens");
  return { ...first, prompts };
}
