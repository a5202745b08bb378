import { log } from "../../../core/log.js";
import type { ContextOptions, Probe } from "../../../native/engine.js";
import type { LoadOptions } from "../options.js";
import { type DraftFile, inspectDraftFile } from "./draft-file.js";

/** A draft model reads a prompt in steps of this size, which holds two tokens of every sequence. */
const DRAFT_CHUNK = 256;

export interface SpeculationPlan {
  /** Absent for n-gram lookup. */
  draft: DraftFile | undefined;
  /** Whether a sequence can go back by several steps. A sliding window may have given away what it then needs. */
  overlaps: boolean;
}

function obstacle({ wire, recordedGuesses }: LoadOptions, probe: Probe): string | undefined {
  if (wire === "exact") return "--wire exact promises the bits of one token a step";
  if (recordedGuesses) return "a trace must hold only the tokens of the answer";
  return probe.rollsBack() ? undefined : "this model has a recurrent state, which cannot take a guess back";
}

/** Undefined where decoding is to be plain. */
export async function planSpeculation(
  options: LoadOptions,
  probe: Probe,
  context: ContextOptions,
): Promise<SpeculationPlan | undefined> {
  const { speculate = "off", stock } = options;
  if (speculate === "off" || (speculate === "auto" && stock)) return undefined;
  const reason = obstacle(options, probe);
  if (reason) {
    if (speculate !== "auto") log.warn(`speculation is off: ${reason}`);
    return undefined;
  }
  const overlaps = probe.windowTokens() === 0;
  if (typeof speculate === "string") return { draft: undefined, overlaps };
  const { sequences } = context;
  const own = { ...context, chunkTokens: Math.max(DRAFT_CHUNK, 2 * sequences), maxOutputs: sequences };
  return { draft: await inspectDraftFile(speculate.file, probe, options, own), overlaps };
}
