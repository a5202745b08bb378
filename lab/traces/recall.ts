import { addon } from "../../native/addon.js";
import type { PredictorSpec } from "../../native/routing.js";
import { familiesOf, type Trace, toNative } from "./trace.js";

/** Of the first `m` guesses. Null where nothing was guessed. */
export interface Score {
  m: number;
  recall: number | null;
  precision: number | null;
}

export interface PredictorScores {
  predictor: string;
  scores: Score[];
  families: { family: string; scores: Score[] }[];
  /** Without the first layers, for which there is no earlier one to guess from. */
  layers: { layer: number; scores: Score[] }[];
}

/** Judges a predictor on the tokens of a trace that run one at a time, as prefetching does. */
export async function scorePredictor(
  trace: Trace,
  predictor: string,
  spec: PredictorSpec,
  widths: number[],
): Promise<PredictorScores> {
  const counts = await addon().judgePredictor(toNative(trace), spec, widths);
  const families = familiesOf(trace);
  const allGroups = [...families.keys()];
  const allLayers = Array.from({ length: trace.layers }, (_, layer) => layer).slice(spec.depth ?? 1);
  const scoresOf = (groups: number[], layers: number[]): Score[] =>
    widths.map((m, width) => {
      const total = (field: number): number => {
        let sum = 0;
        for (const group of groups) {
          for (const layer of layers)
            sum += counts[3 * ((group * trace.layers + layer) * widths.length + width) + field] ?? 0;
        }
        return sum;
      };
      const [right, guessed, used] = [total(0), total(1), total(2)];
      return { m, recall: used > 0 ? right / used : null, precision: guessed > 0 ? right / guessed : null };
    });
  return {
    predictor,
    scores: scoresOf(allGroups, allLayers),
    families: families.map((family, group) => ({ family, scores: scoresOf([group], allLayers) })),
    layers: allLayers.map((layer) => ({ layer, scores: scoresOf(allGroups, [layer]) })),
  };
}
