import { parse } from "node:path";
import { badTrace } from "../../../models/routing/shape.js";
import { NO_EXPERT } from "../../../native/routing.js";
import { JOINS_BATCH } from "../../../native/simulator.js";
import { MAX_EXPERTS, MAX_LAYERS, outOfRange, type Trace } from "../trace.js";

const COLUMNS = ["phase", "step", "layer", "expert"] as const;

interface Token {
  turn: string;
  phase: string;
  lastLine: number;
  /** By the model's layer, in the order of the rows. */
  chosen: number[][];
}

/** What the `#` lines say. */
interface Preamble {
  experts?: number | undefined;
  k?: number | undefined;
  bytes: Map<number, number>;
}

function readComment(line: string, preamble: Preamble): void {
  const value = (name: string): number | undefined => {
    const digits = new RegExp(`\\b${name}=(\\d{1,12})\\b`).exec(line)?.[1];
    return digits === undefined ? undefined : Number(digits);
  };
  preamble.experts ??= value("n_expert") || undefined;
  preamble.k ??= value("n_expert_used") || undefined;
  const [layer, bytes] = [value("layer"), value("expert_bytes")];
  if (layer !== undefined && bytes) preamble.bytes.set(layer, bytes);
}

function readRows(text: string, path: string, preamble: Preamble): Token[] {
  const tokens = new Map<string, Token>();
  let header: string[] | undefined;
  let places: number[] = [];
  for (let start = 0, end = 0, number = 1; start < text.length; start = end + 1, number++) {
    end = text.indexOf("\n", start);
    if (end < 0) end = text.length;
    const line = text.slice(start, end).replaceAll('"', "").trim();
    if (line.startsWith("#")) readComment(line, preamble);
    if (/^(#|sep=|[,;\t]*$)/.test(line)) continue;
    const cells = line.split(/ *[,;\t] */);
    const place = `${path}:${number}`;
    if (!header) {
      const names = cells.map((cell) => cell.toLowerCase());
      const lacking = COLUMNS.find((column) => !names.includes(column));
      if (lacking) throw badTrace(place, `there is no column "${lacking}"`, "Check that this is a routing trace.");
      [header, places] = [names, [...COLUMNS, "turn"].map((column) => names.indexOf(column))];
      continue;
    }
    const [phase = "", step = "", layer = "", expert = "", turn = ""] = places.map((at) => cells[at]);
    if (cells.length < header.length)
      throw badTrace(place, `the row is cut off: it has ${cells.length} of ${header.length} cells`);
    if (!/^\d+$/.test(layer) || Number(layer) >= MAX_LAYERS)
      throw badTrace(place, `"${layer.slice(0, 40)}" is not a layer`);
    const experts = Math.min(preamble.experts ?? MAX_EXPERTS, MAX_EXPERTS);
    if (!/^\d+$/.test(expert) || Number(expert) >= experts) throw outOfRange(place, expert, experts);
    const key = `${turn} ${phase} ${step}`;
    const token = tokens.get(key) ?? { turn, phase, lastLine: number, chosen: [] };
    tokens.set(key, token);
    token.lastLine = number;
    token.chosen[Number(layer)] ??= [];
    token.chosen[Number(layer)]?.push(Number(expert));
  }
  return [...tokens.values()];
}

/** Reads BigMoeOnEdge's format, which has a row for each chosen expert. A turn's prefill is one batch. */
export function parseRouteCsv(text: string, path: string): Trace {
  const preamble: Preamble = { bytes: new Map() };
  const tokens = readRows(text, path, preamble);
  if (tokens.length === 0) throw badTrace(path, "it has no tokens");
  const routed = new Set(preamble.bytes.keys());
  for (const { chosen } of tokens) for (const layer of Object.keys(chosen)) routed.add(Number(layer));
  const indexes = [...routed].sort((a, b) => a - b);
  const k = Math.min(MAX_EXPERTS, preamble.k ?? tokens[0]?.chosen.find(Boolean)?.length ?? 1);

  const flags = Uint8Array.from(tokens, ({ turn, phase }, at) => {
    const before = tokens[at - 1];
    return phase === "0" && before?.phase === "0" && before.turn === turn ? JOINS_BATCH : 0;
  });
  for (const [at, { chosen, lastLine }] of tokens.entries()) {
    for (const index of indexes) {
      const found = chosen[index]?.length ?? 0;
      // Of a prompt, only the final token passes the last layer.
      if (found === k || (found === 0 && index === indexes.at(-1) && flags[at + 1])) continue;
      const fault = `token ${at} has ${found} experts in layer ${index}, not ${k}`;
      throw badTrace(`${path}:${lastLine}`, found < k ? `it is cut off or lacks rows: ${fault}` : fault);
    }
  }
  const topk = new Uint16Array(tokens.length * indexes.length * k).fill(NO_EXPERT);
  for (const [at, { chosen }] of tokens.entries()) {
    for (const [layer, index] of indexes.entries()) topk.set(chosen[index] ?? [], (at * indexes.length + layer) * k);
  }

  const bytes = indexes.map((index) => preamble.bytes.get(index) ?? 0);
  const { name } = parse(path);
  const highest = topk.reduce((most, id) => (id === NO_EXPERT ? most : Math.max(most, id)), 0);
  return {
    source: path,
    layers: indexes.length,
    k,
    experts: Math.min(preamble.experts ?? highest + 1, MAX_EXPERTS),
    statesExperts: preamble.experts !== undefined,
    sizes: bytes.every(Boolean) ? bytes.map((size) => ({ bytes: size, sizeClass: bytes.indexOf(size) })) : undefined,
    prompts: [{ name, family: name, split: undefined, topk, flags, phases: tokens.map(({ phase }) => phase) }],
  };
}
