import { sum } from "../../core/statistics.js";
import { spendMemory } from "./arenas.js";
import { type Prediction, predictFractions } from "./cost-model.js";
import { layerBytes } from "./facts.js";
import { type Fractions, onlyOn, shareBytes } from "./placement.js";
import { evenLayers, evenStripes, layerCandidates, type Search, stripedCandidates } from "./spread.js";

export const PLANNED_KINDS = ["local", "layers", "striped"] as const;
export type PlannedKind = (typeof PLANNED_KINDS)[number];

export interface Candidate {
  kind: PlannedKind;
  fractions: Fractions;
  prediction: Prediction;
  /** What workers would have to be sent. */
  movedBytes: number;
  /** False if some node's store or memory cannot take its part. */
  fits: boolean;
}

export function appraise(
  { problem, floorBytes, previous }: Search,
  kind: PlannedKind,
  fractions: Fractions,
): Candidate {
  const { layout, nodes } = problem;
  const memory = spendMemory(problem, fractions, floorBytes);
  const moved = layout.layers.map((layer, at) => {
    const gains = fractions[at]?.map((fraction, node) => node && Math.max(0, fraction - (previous?.[at]?.[node] ?? 0)));
    return sum(gains ?? []) * layerBytes(layer);
  });
  const fits = nodes.every(
    (facts, node) =>
      (memory.arenaBytes[node] ?? 0) <= facts.budgetBytes && shareBytes(layout, fractions, node) <= facts.storeBytes,
  );
  return {
    kind,
    fractions,
    prediction: predictFractions(problem, fractions, memory),
    movedBytes: Math.round(sum(moved)),
    fits,
  };
}

/** The ways to place the model as `kind`. With `even`, the one way that does not depend on speeds. */
export function candidatesOf(search: Search, kind: PlannedKind, even: boolean): Candidate[] {
  const { layout, nodes } = search.problem;
  const own = onlyOn(0, nodes.length);
  if (kind === "local")
    return [
      appraise(
        search,
        kind,
        layout.layers.map(() => own),
      ),
    ];
  const [spread, bySpeed] = kind === "layers" ? [evenLayers, layerCandidates] : [evenStripes, stripedCandidates];
  return (even ? [spread(search)] : bySpeed(search))
    .filter((fractions) => fractions.some((row) => row[0] !== 1))
    .map((fractions) => appraise(search, kind, fractions));
}

/** The plan in use. The experts of a worker that has gone fall to the other owners of their layer. */
export function keptCandidate(search: Search, kind: PlannedKind, previous: Fractions): Candidate {
  const fractions = previous.map((row) => {
    const total = sum(row);
    if (total > 1 - 1e-9) return row;
    return total === 0 ? onlyOn(0, row.length) : row.map((fraction) => fraction / total);
  });
  return appraise(search, fractions.every((row) => row[0] === 1) ? "local" : kind, fractions);
}

export const speedOf = (candidate: Candidate): number => candidate.prediction.decodeTokensPerSec;

/** Of those within `tolerance` of the fastest, the one that sends least. Undefined only for an empty list. */
export function pick(candidates: Candidate[], tolerance: number): Candidate | undefined {
  const usable = candidates.some(({ fits }) => fits) ? candidates.filter(({ fits }) => fits) : candidates;
  const bar = Math.max(...usable.map(speedOf)) * (1 - tolerance);
  const good = usable.filter((candidate) => speedOf(candidate) >= bar);
  // Amounts within a hundredth of each other count as equal, and speed decides.
  const leastBytes = Math.min(...good.map(({ movedBytes }) => movedBytes)) * 1.01;
  return good.filter(({ movedBytes }) => movedBytes <= leastBytes).sort((a, b) => speedOf(b) - speedOf(a))[0];
}
