import { join } from "node:path";
import { writeIndex } from "../../lab/traces/formats/index-file.js";
import { writeNpzPrompt } from "../../lab/traces/formats/npz-prompt.js";
import { JOINS_BATCH } from "../../native/simulator.js";
import { seededRandom } from "../support/generated/random.js";
import { scratchDir } from "../support/scratch.js";

/** `choose(token, layer)` gives the experts. The first `prefill` tokens are one batch. */
export function promptOf({ layers, k }, tokens, choose, { prefill = 0, ...rest } = {}) {
  const topk = new Uint16Array(tokens * layers * k);
  for (let row = 0; row < tokens * layers; row++) topk.set(choose(Math.floor(row / layers), row % layers), row * k);
  const flags = Uint8Array.from({ length: tokens }, (_, token) => (token > 0 && token < prefill ? JOINS_BATCH : 0));
  const phases = Array.from({ length: tokens }, (_, token) => (token < prefill ? "0" : "1"));
  return { name: "p", family: "all", split: undefined, topk, flags, phases, ...rest };
}

export const traceOf = (shape, prompts) => ({ ...shape, source: "made up", statesExperts: true, prompts });

/** Routing with favourites and with reuse from one token to the next, as real routing has. */
export function skewedTrace({ seed = 0, prompts = 2, tokens = 40, prefill = 0, ...shape }) {
  const random = seededRandom("trace", seed);
  const last = [];
  const choose = (_, layer) => {
    const chosen = new Set((last[layer] ?? []).filter(() => random.below(3) === 0));
    while (chosen.size < shape.k) chosen.add(random.below(1 + random.below(shape.experts)));
    last[layer] = [...chosen];
    return last[layer];
  };
  const made = Array.from({ length: prompts }, (_, at) =>
    promptOf(shape, tokens, choose, {
      prefill,
      name: `p${at}`,
      family: `f${at % 2}`,
      split: at % 3 === 1 ? "heldout" : "fit",
    }),
  );
  return traceOf(shape, made);
}

/** Writes a trace as `trace collect` would, and returns the folder. */
export async function saved(trace, folder = scratchDir()) {
  for (const prompt of trace.prompts) await writeNpzPrompt(join(folder, `${prompt.name}.npz`), trace, prompt);
  const prompts = trace.prompts.map(({ name, family, split }) => ({ name, family, split }));
  await writeIndex({ ...trace, source: join(folder, "index.json"), prompts });
  return folder;
}
