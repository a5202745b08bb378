import { TitanError } from "../../core/errors.js";
import { nearest, sameName } from "../../core/nearest.js";
import { JOINS_BATCH } from "../../native/simulator.js";
import type { Split } from "../common/workload.js";
import { familiesOf, type Trace, type TracePrompt } from "./trace.js";

/** Of a prompt that belongs to no split, this much is for fitting and the rest is held out. */
const FIT_FRACTION = 2 / 3;

export const PREFILL_MODES = ["recorded", "batch", "tokens"] as const;

export interface Selection {
  families?: string[] | undefined;
  split?: Split | "all" | undefined;
  /** `prefill`, `decode`, `all`, or one of the trace's own codes. */
  phase?: string | undefined;
  /** How a prompt's tokens are replayed: in the batches that the trace records, as one batch, or one by one. */
  prefill?: (typeof PREFILL_MODES)[number] | undefined;
}

function keepTokens(prompt: TracePrompt, keeps: (token: number) => boolean): TracePrompt[] {
  const tokens = [...prompt.flags.keys()].filter(keeps);
  if (tokens.length === prompt.flags.length || tokens.length === 0) return tokens.length > 0 ? [prompt] : [];
  const rowsOf = <Values extends Uint8Array | Uint16Array | Float32Array>(values: Values): Values => {
    const length = values.length / prompt.flags.length;
    const kept = values.slice(0, tokens.length * length) as Values;
    for (const [at, token] of tokens.entries())
      kept.set(values.subarray(token * length, (token + 1) * length), at * length);
    return kept;
  };
  const { flags, topk, probs, guesses, phases } = prompt;
  const arrays = { flags: rowsOf(flags), topk: rowsOf(topk), probs: probs && rowsOf(probs) };
  return [{ ...prompt, ...arrays, guesses: guesses && rowsOf(guesses), phases: tokens.map((at) => phases[at] ?? "") }];
}

/** The prompts of a split, which may be none. */
export function promptsOfSplit({ prompts }: Trace, split: Split | "all"): TracePrompt[] {
  return prompts.flatMap((prompt) => {
    if (split === "all" || prompt.split === split) return [prompt];
    const boundary = Math.ceil(FIT_FRACTION * prompt.flags.length);
    return prompt.split ? [] : keepTokens(prompt, (token) => token < boundary === (split === "fit"));
  });
}

/** The trace's own code for a phase. Where it has two codes, the one that comes first in a prompt is prefill. */
function phaseCode({ source, prompts }: Trace, phase: string): string {
  const codes = [...new Set(prompts.flatMap(({ phases }) => [...new Set(phases)]))];
  const own = codes.find((code) => sameName(code, phase));
  if (own !== undefined) return own;
  const mixed = prompts.find(({ phases }) => phases[0] !== phases.at(-1))?.phases;
  const usual = codes.every((code) => code === "0" || code === "1") ? ["0", "1"] : [];
  const pair = codes.length === 2 && mixed ? [mixed[0], mixed.at(-1)] : usual;
  const code = pair[["prefill", "decode"].indexOf(phase.toLowerCase())];
  if (code !== undefined) return code;
  throw new TitanError("invalid_input", `${source} has no phase that is known to be "${phase}"`, {
    hint: `Choose from its codes: ${codes.slice(0, 10).join(", ")}.`,
  });
}

function withPrefill(trace: Trace, mode: "batch" | "tokens"): TracePrompt[] {
  const code = mode === "batch" ? phaseCode(trace, "prefill") : undefined;
  return trace.prompts.map(({ phases, flags, ...prompt }) => {
    const joins = (token: number): boolean =>
      code !== undefined && phases[token] === code && phases[token - 1] === code;
    return {
      ...prompt,
      phases,
      flags: flags.map((bits, token) => (joins(token) ? bits | JOINS_BATCH : code ? bits : 0)),
    };
  });
}

/** Narrows a trace. Throws if nothing is left. */
export function select(trace: Trace, selection: Selection): Trace {
  const { families, split = "all", phase = "all", prefill = "recorded" } = selection;
  const known = familiesOf(trace);
  for (const name of families ?? []) {
    if (known.some((family) => sameName(family, name))) continue;
    throw new TitanError("invalid_input", `${trace.source} has no family "${name}"`, {
      hint: `Did you mean "${nearest(name, known)}"? Choose from ${known.slice(0, 20).join(", ")}.`,
    });
  }
  const code = sameName(phase, "all") ? undefined : phaseCode(trace, phase);
  const batched = prefill === "recorded" ? trace : { ...trace, prompts: withPrefill(trace, prefill) };
  const prompts = promptsOfSplit(batched, split)
    .filter(({ family }) => families?.some((name) => sameName(family, name)) ?? true)
    .flatMap((prompt) => keepTokens(prompt, (token) => code === undefined || prompt.phases[token] === code));
  if (prompts.length > 0) return { ...trace, prompts };
  const asked = [split !== "all" && `the ${split} split`, code !== undefined && `the phase ${phase}`].filter(Boolean);
  throw new TitanError("invalid_input", `${trace.source} has no tokens in ${asked.join(" and ")}`, {
    hint: "Choose another --split, --phase or --families.",
  });
}
