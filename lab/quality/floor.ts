import { TitanError } from "../../core/errors.js";
import { formatNumber, formatPercent } from "../common/document.js";
import type { Quality } from "./measure.js";

/** The worst that is acceptable, on every corpus. */
export interface QualityFloor {
  maxKl?: number | undefined;
  /** These three are fractions. */
  maxPplIncrease?: number | undefined;
  minTop1?: number | undefined;
  minAccuracy?: number | undefined;
}

/** Where the user sets none. */
export const DEFAULT_FLOOR: QualityFloor = { maxKl: 0.05, minTop1: 0.9 };

export interface Shortfall {
  reason: string;
  /** How far past the limit, as a multiple of the room that the limit leaves. */
  excess: number;
}

/** A limit that leaves no room at all must still rank those that miss it. */
const LEAST_ROOM = 1e-3;

/** Reads `95%` or `0.95`. */
export function parseFraction(text: string, least = 0): number {
  const [, digits, percent] = /^([-+]?[\d.]+(?:e-?\d+)?)\s*(%?)$/i.exec(text.trim()) ?? [];
  const fraction = Number((Number(digits) / (percent ? 100 : 1)).toPrecision(12));
  if (fraction >= least && fraction <= 1) return fraction;
  throw new TitanError("invalid_input", `"${text}" is not a share`, {
    hint: `Write a percentage such as 95%, or a number from ${least} to 1.`,
  });
}

export const parseChange = (text: string): number => parseFraction(text, -1);

export function floorOrDefault({ maxKl, maxPplIncrease, minTop1, minAccuracy }: QualityFloor): QualityFloor {
  const floor = { maxKl, maxPplIncrease, minTop1, minAccuracy };
  return Object.values(floor).some((limit) => limit !== undefined) ? floor : DEFAULT_FLOOR;
}

export function checkHasTasks({ minAccuracy }: QualityFloor, hasTasks: boolean): void {
  if (minAccuracy === undefined || hasTasks) return;
  throw new TitanError("invalid_input", "a minimum accuracy needs a task file", { hint: "Give one with --tasks." });
}

export function describeFloor({ maxKl, maxPplIncrease, minTop1, minAccuracy }: QualityFloor): string {
  const parts = [
    maxKl !== undefined && `mean KL at most ${formatNumber(maxKl)}`,
    maxPplIncrease !== undefined && `perplexity up by at most ${formatPercent(maxPplIncrease)}`,
    minTop1 !== undefined && `top-1 agreement at least ${formatPercent(minTop1)}`,
    minAccuracy !== undefined && `accuracy at least ${formatPercent(minAccuracy)}`,
  ];
  return parts.filter(Boolean).join(", ");
}

export function above(what: string, value: number, limit: number | undefined, format = formatNumber): Shortfall[] {
  if (limit === undefined || value <= limit) return [];
  const excess = (value - limit) / Math.max(Math.abs(limit), LEAST_ROOM);
  return [{ reason: `${what} is ${format(value)}, over ${format(limit)}`, excess }];
}

function below(what: string, fraction: number, limit: number | undefined): Shortfall[] {
  if (limit === undefined || fraction >= limit) return [];
  const excess = (limit - fraction) / Math.max(1 - limit, LEAST_ROOM);
  return [{ reason: `${what} is ${formatPercent(fraction)}, under ${formatPercent(limit)}`, excess }];
}

/** The worst first. Empty if the floor is met. */
export function shortfallsOf({ corpora, tasks }: Quality, floor: QualityFloor): Shortfall[] {
  const found = corpora.flatMap(({ name, kl_mean, perplexity_change, top1_agreement }) => [
    ...above(`mean KL on ${name}`, kl_mean, floor.maxKl),
    ...above(`the change of perplexity on ${name}`, perplexity_change, floor.maxPplIncrease, formatPercent),
    ...below(`top-1 agreement on ${name}`, top1_agreement, floor.minTop1),
  ]);
  return [...found, ...below("accuracy", tasks?.accuracy ?? 0, floor.minAccuracy)].sort((a, b) => b.excess - a.excess);
}
