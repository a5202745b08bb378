import { log } from "../../core/log.js";
import { type FittedKind, type FittedPredictor, MAX_DEPTH, toSpec } from "../../models/routing/predictor-file.js";
import { fitPredictor, lackingPrompt, type NamedPredictor, predictorName, resolvePredictor } from "./predictors.js";
import { type PredictorScores, scorePredictor } from "./recall.js";
import { promptsOfSplit, select } from "./select.js";
import { type Trace, tokenCount } from "./trace.js";

export interface FitReport {
  version: 1;
  /** The one that was written. */
  predictor: string;
  fit_tokens: number;
  heldout_tokens: number;
  /** On the held-out split: that predictor first, then the others that the trace allows. */
  results: PredictorScores[];
}

const RIVALS: NamedPredictor[] = [
  { kind: "previous-token", depth: 1 },
  { kind: "previous-rank", depth: 1 },
  ...Array.from({ length: MAX_DEPTH }, (_, at): NamedPredictor => ({ kind: "transition", depth: at + 1 })),
  { kind: "probe", depth: 1 },
  { kind: "lookahead", depth: 1 },
];

/** Fits one predictor, and judges it beside the others. The held-out split has no say in what is fitted. */
export async function fitAndJudge(
  trace: Trace,
  options: { choice?: { kind: FittedKind; depth: number } | undefined; widths?: number[] | undefined },
): Promise<{ fitted: FittedPredictor; report: FitReport }> {
  const examples = select(trace, { split: "fit" });
  const choice = options.choice ?? { kind: lackingPrompt(examples, "probe") ? "transition" : "probe", depth: 1 };
  const fitted = await fitPredictor(trace, choice.kind, choice.depth);
  const predictor = predictorName(choice);
  const heldOut = { ...trace, prompts: promptsOfSplit(trace, "heldout") };
  const { k, experts } = trace;
  const widths = options.widths ?? [...new Set([Math.ceil(k / 2), k, Math.min(2 * k, experts)])];
  const results: PredictorScores[] = [];
  if (heldOut.prompts.length === 0)
    log.warn(`${trace.source} has no held-out prompts, so there is no recall to report`);
  else {
    results.push(await scorePredictor(heldOut, predictor, toSpec(fitted), widths));
    for (const rival of RIVALS) {
      const name = predictorName(rival);
      if (name === predictor || rival.depth >= trace.layers || lackingPrompt(trace, rival.kind)) continue;
      results.push(await scorePredictor(heldOut, name, await resolvePredictor(rival, trace, heldOut), widths));
    }
  }
  const tokens = { fit_tokens: tokenCount(examples), heldout_tokens: tokenCount(heldOut) };
  return { fitted, report: { version: 1, predictor, ...tokens, results } };
}
