import { parse } from "node:path";
import { badTrace } from "../../../models/routing/shape.js";
import { MAX_EXPERTS, MAX_LAYERS, outOfRange, type Trace } from "../trace.js";

interface Line {
  meta?: { prompt?: unknown; steps?: unknown; layers?: unknown; top_k?: unknown; n_experts?: unknown };
  /** WASTE lists the layers. grouped-nf4-gemm keys them by number, which JavaScript keeps in ascending order. */
  layers?: unknown;
  routed?: unknown;
}

const count = (value: unknown): number | undefined => (Number.isInteger(value) ? (value as number) : undefined);

function parseLine(place: string, text: string): Line {
  try {
    return JSON.parse(text) ?? {};
  } catch {
    throw badTrace(place, "the line is cut off, or is not JSON");
  }
}

/** Reads a trace with a line of JSON for each decoded token. */
export function parseJsonLines(text: string, path: string): Trace {
  const tokens: Uint16Array[] = [];
  let meta: NonNullable<Line["meta"]> = {};
  let [layers, k]: (number | undefined)[] = [];
  let [highest, lastLine] = [0, 0];
  for (const [at, content] of text.split("\n").entries()) {
    if (content.trim() === "") continue;
    lastLine = at + 1;
    const place = `${path}:${lastLine}`;
    const line = parseLine(place, content);
    if (line.meta && tokens.length === 0) {
      meta = line.meta;
      [layers, k] = [count(meta.layers), count(meta.top_k)];
      continue;
    }
    const routed = line.layers ?? line.routed;
    const rows: unknown[] = typeof routed === "object" && routed ? Object.values(routed) : [];
    if (rows.length === 0 || rows.length > MAX_LAYERS) {
      throw badTrace(
        place,
        'the line has no experts under "layers" or "routed"',
        "Check that this is a routing trace.",
      );
    }
    layers ??= rows.length;
    if (rows.length !== layers)
      throw badTrace(place, `the token has ${rows.length} layers, where the trace has ${layers}`);
    const experts = Math.min(count(meta.n_experts) ?? MAX_EXPERTS, MAX_EXPERTS);
    const ids = rows.flatMap((row, layer): number[] => {
      const chosen = Array.isArray(row) ? row : [];
      k ??= Math.max(1, chosen.length);
      if (chosen.length !== k || k < 1) {
        throw badTrace(place, `layer ${layer} has ${chosen.length} experts, where the trace has ${k}`);
      }
      for (const id of chosen) {
        if (!(Number.isInteger(id) && id >= 0 && id < experts))
          throw outOfRange(`${place}: layer ${layer}`, id, experts);
        highest = Math.max(highest, id);
      }
      return chosen;
    });
    tokens.push(Uint16Array.from(ids));
  }
  if (tokens.length < (count(meta.steps) ?? 0)) {
    throw badTrace(`${path}:${lastLine}`, `it is cut off after ${tokens.length} of its ${meta.steps} tokens`);
  }
  if (!layers || !k) throw badTrace(path, "it has no tokens");

  const topk = new Uint16Array(tokens.length * layers * k);
  for (const [token, ids] of tokens.entries()) topk.set(ids, token * ids.length);
  const { name } = parse(path);
  const family = typeof meta.prompt === "string" && meta.prompt.length <= 40 ? meta.prompt : name;
  const stated = count(meta.n_experts);
  const prompt = { name, family, split: undefined, topk, phases: tokens.map(() => "1") };
  return {
    source: path,
    layers,
    k,
    experts: Math.min(stated ?? highest + 1, MAX_EXPERTS),
    statesExperts: stated !== undefined,
    prompts: [{ ...prompt, flags: new Uint8Array(tokens.length) }],
  };
}
