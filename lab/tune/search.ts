import { toTitanError } from "../../core/errors.js";
import { log } from "../../core/log.js";
import { formatNumber } from "../common/document.js";
import { type Shortfall, shortfallsOf } from "../quality/floor.js";
import type { Quality } from "../quality/measure.js";
import { type Goal, speedShortfalls } from "./goal.js";
import { costOf, type Objectives, type Preset, pickBy } from "./pareto.js";
import { addDropped, type Dropped, type Planned } from "./prune.js";
import { biasOf, type Candidate, changesOf, keyOf, nameOf, without } from "./settings.js";
import type { Speed } from "./speed.js";
import { qualitySettings, type Trials } from "./trials.js";

/** A candidate that was run. One that misses the quality floor is not timed, unless it is the baseline. */
export interface Trial {
  candidate: Planned;
  quality?: Quality | undefined;
  speed?: Speed | undefined;
  /** The worst first. One that could not run has an infinite excess. */
  shortfalls: Shortfall[];
}

export type Passed = Trial & { quality: Quality; speed: Speed };

export const hasPassed = (trial: Trial): trial is Passed => trial.shortfalls.length === 0;
export const objectivesOf = ({ speed, quality }: Passed): Objectives => ({ ...speed, kl_mean: quality.kl_mean });

export function judge(
  candidate: Planned,
  quality: Quality,
  speed: Speed | undefined,
  { floor }: Pick<Goal, "floor">,
): Trial {
  const shortfalls = [...shortfallsOf(quality, floor), ...(speed ? speedShortfalls(speed, floor) : [])];
  return { candidate, quality, speed, shortfalls: shortfalls.sort((a, b) => b.excess - a.excess) };
}

export function failed(candidate: Planned, error: unknown): Trial {
  return { candidate, shortfalls: [{ reason: `it failed: ${toTitanError(error).message}`, excess: Infinity }] };
}

/** The fewest changes from the best so far, and of those the one that the planner likes most. */
export function nextCandidate(open: readonly Planned[], best: Candidate, preset: Preset): Planned | undefined {
  let next: { candidate: Planned; distance: number; cost: number } | undefined;
  for (const candidate of open) {
    const distance = changesOf(candidate, best).length;
    const cost = costOf(candidate.forecast.objectives, preset);
    if (!next || distance < next.distance || (distance === next.distance && cost < next.cost))
      next = { candidate, distance, cost };
  }
  return next?.candidate;
}

/** Whether `other` changes the answers at least as much as `known` does. */
export function isAsLossy(other: Planned, known: Planned): boolean {
  if (other.variant !== known.variant || biasOf(other) < biasOf(known)) return false;
  const rest = (candidate: Planned): string => {
    const unbiased = { ...candidate, settings: without(candidate.settings, "route-bias") };
    return JSON.stringify(
      biasOf(known) > 0 ? without(qualitySettings(candidate), "route-bias") : qualitySettings(unbiased),
    );
  };
  return rest(other) === rest(known);
}

export interface SearchRequest {
  goal: Pick<Goal, "name" | "preset" | "floor">;
  baseline: Candidate;
  candidates: readonly Planned[];
  trials: Trials;
  /** When the goal must end, as `performance.now` counts. Time for the fresh run is taken off it. */
  deadlineMs: number;
  rounds: number;
  signal: AbortSignal;
}

/** Climbs from the baseline one change at a time, until every candidate has been seen or the time is up. */
export async function search(request: SearchRequest): Promise<{ tried: Trial[]; dropped: Dropped[]; untried: number }> {
  const { goal, baseline, trials, deadlineMs, rounds, signal } = request;
  const tried: Trial[] = [];
  const dropped: Dropped[] = [];
  let open = request.candidates;
  let reserveMs: number | undefined;

  async function attempt(candidate: Planned, within: AbortSignal): Promise<Trial> {
    const quality = await trials.quality(candidate, { signal: within });
    const judged = judge(candidate, quality.value, undefined, goal);
    if (!hasPassed(judged) && keyOf(candidate) !== keyOf(baseline)) return judged;
    const speed = await trials.speed(candidate, { signal: within });
    reserveMs ??= 2 * rounds * speed.elapsedMs + quality.elapsedMs;
    return judge(candidate, quality.value, speed.value, goal);
  }

  for (let next = open[0]; next; ) {
    const candidate = next;
    // Without one finished trial there is nothing to pick from, so the first is never cut short.
    const leftMs = tried.length === 0 ? Infinity : deadlineMs - (reserveMs ?? 0) - performance.now();
    const timer = leftMs > 0 ? AbortSignal.timeout(Math.min(Math.ceil(leftMs), 2 ** 31 - 1)) : AbortSignal.abort();
    const trial = await attempt(candidate, AbortSignal.any([signal, timer])).catch((error: unknown) => {
      signal.throwIfAborted();
      return timer.aborted ? undefined : failed(candidate, error);
    });
    if (!trial) break;
    tried.push(trial);
    const name = nameOf(candidate, baseline);
    const outcome = trial.shortfalls[0]?.reason ?? `${formatNumber(trial.speed?.throughput_tps ?? 0)} tok/s`;
    log.info(`${goal.name}, trial ${tried.length}, ${name}: ${outcome}`);
    const [flaw] = trial.quality ? shortfallsOf(trial.quality, goal.floor) : [];
    open = open.filter((other) => {
      const doomed = other !== candidate && flaw !== undefined && isAsLossy(other, candidate);
      if (doomed)
        addDropped(dropped, nameOf(other, baseline), `its answers are no better than those of ${name}: ${flaw.reason}`);
      return other !== candidate && !doomed;
    });
    const best = pickBy(tried.filter(hasPassed), objectivesOf, goal.preset)?.candidate ?? baseline;
    next = nextCandidate(open, best, goal.preset);
  }
  return { tried, dropped, untried: open.length };
}
