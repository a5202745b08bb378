import { spendMemory } from "./arenas.js";
import { type Prediction, predictShares } from "./cost-model.js";
import { layerBytes, sum } from "./facts.js";
import { evenLayers, layerCandidates } from "./layer-shares.js";
import type { Search } from "./search.js";
import { onlyOn, type Shares, shareBytes } from "./shares.js";
import { evenStripes, stripedCandidates } from "./striped-shares.js";

export const PLANNED_KINDS = ["local", "layers", "striped"] as const;
export type PlannedKind = (typeof PLANNED_KINDS)[number];

export interface Candidate {
  kind: PlannedKind;
  shares: Shares;
  prediction: Prediction;
  /** What workers would have to be sent. */
  movedBytes: number;
  /** False if some node's store or memory cannot take its part. */
  fits: boolean;
}

export function appraise({ problem, floorBytes, previous }: Search, kind: PlannedKind, shares: Shares): Candidate {
  const { layout, nodes } = problem;
  const memory = spendMemory(problem, shares, floorBytes);
  const moved = layout.layers.map((layer, at) => {
    const gains = shares[at]?.map((share, node) => node && Math.max(0, share - (previous?.[at]?.[node] ?? 0)));
    return sum(gains ?? []) * layerBytes(layer);
  });
  const fits = nodes.every(
    (facts, node) =>
      (memory.arenaBytes[node] ?? 0) <= facts.budgetBytes && shareBytes(layout, shares, node) <= facts.storeBytes,
  );
  return { kind, shares, prediction: predictShares(problem, shares, memory), movedBytes: Math.round(sum(moved)), fits };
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
    .filter((shares) => shares.some((row) => row[0] !== 1))
    .map((shares) => appraise(search, kind, shares));
}

/** The plan in use. The experts of a worker that has gone fall to the other owners of their layer. */
export function keptCandidate(search: Search, kind: PlannedKind, previous: Shares): Candidate {
  const shares = previous.map((row) => {
    const total = sum(row);
    if (total > 1 - 1e-9) return row;
    return total === 0 ? onlyOn(0, row.length) : row.map((share) => share / total);
  });
  return appraise(search, shares.every((row) => row[0] === 1) ? "local" : kind, shares);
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
