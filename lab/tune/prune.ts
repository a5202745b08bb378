import { formatBytes } from "../../core/units.js";
import { formatNumber } from "../common/document.js";
import { above } from "../quality/floor.js";
import type { Forecast, Outlook } from "./forecast.js";
import type { Goal } from "./goal.js";
import { biasOf, type Candidate, keyOf, nameOf, without } from "./settings.js";

/** The planner is seldom wrong by a quarter, so this much slower is safely hopeless. */
const HOPELESS_SLOWDOWN = 3;

export interface Planned extends Candidate {
  forecast: Forecast;
}

/** Candidates that were not run, all for one reason. */
export interface Dropped {
  example: string;
  count: number;
  reason: string;
  /** How far the nearest of them is past a limit of the floor. Null where it is for another reason. */
  excess: number | null;
}

/** The part of a candidate that decides where its experts go. */
export function placingOf({ variant, settings }: Candidate): Candidate {
  return { variant, settings: without(settings, "threads", "batch", "ctx", "wire", "prefetch-width", "route-bias") };
}

export function addDropped(dropped: Dropped[], example: string, reason: string, excess: number | null = null): void {
  const known = dropped.find((group) => group.reason === reason);
  if (known) known.count++;
  else dropped.push({ example, count: 1, reason, excess });
}

/** Why each placing is not worth running, where that is so. */
function judgePlacings(placings: Planned[], baseline: Candidate): Map<string, string> {
  const verdicts = new Map<string, string>();
  for (const [at, placing] of placings.entries()) {
    const { signature, objectives: own } = placing.forecast;
    const rivals = placings.filter(({ variant }, other) => other !== at && variant === placing.variant);
    const twin = rivals.find((rival) => rival.forecast.signature === signature && placings.indexOf(rival) < at);
    const better = rivals.find(
      ({ forecast: { objectives } }) =>
        objectives.memory_bytes <= own.memory_bytes &&
        objectives.throughput_tps >= HOPELESS_SLOWDOWN * own.throughput_tps &&
        objectives.latency_ms <= own.latency_ms,
    );
    const name = (rival: Planned): string => nameOf(rival, placingOf(baseline));
    if (twin) verdicts.set(keyOf(placing), `the planner places it just as it does ${name(twin)}`);
    else if (better) {
      const times = formatNumber(better.forecast.objectives.throughput_tps / own.throughput_tps);
      verdicts.set(
        keyOf(placing),
        `the planner expects ${name(better)} to be ${times} times as fast in no more memory`,
      );
    }
  }
  return verdicts;
}

/** Drops what the planner can rule out. `candidates[0]` is the baseline, and `outlooks` go by the key of a placing. */
export function prune(
  candidates: readonly Candidate[],
  outlooks: ReadonlyMap<string, Outlook>,
  { floor, neededTokens }: Pick<Goal, "floor" | "neededTokens">,
): { kept: Planned[]; dropped: Dropped[] } {
  const baseline = candidates[0] as Candidate;
  const placings = [...new Map(candidates.map(placingOf).map((placing) => [keyOf(placing), placing]))].flatMap(
    ([key, placing]) => {
      const forecast = outlooks.get(key);
      return forecast && "objectives" in forecast ? [{ ...placing, forecast }] : [];
    },
  );
  const verdicts = judgePlacings(placings, baseline);

  const objection = (candidate: Candidate, forecast: Forecast): { reason: string; excess?: number } | undefined => {
    const context = Number(candidate.settings.ctx ?? forecast.defaultContextTokens);
    if (context < neededTokens)
      return { reason: `a context of ${context} tokens cannot hold the workload's ${neededTokens}` };
    if (candidate === baseline) return undefined;
    const leastBytes = forecast.objectives.memory_bytes + context * forecast.kvBytesPerToken;
    const [tooLarge] = above("the memory that the planner predicts", leastBytes, floor.maxMemory, formatBytes);
    const verdict = verdicts.get(keyOf(placingOf(candidate)));
    if (tooLarge || verdict) return tooLarge ?? { reason: verdict as string };
    const turnsCache =
      biasOf(candidate) !== biasOf(baseline) ||
      candidate.settings["prefetch-width"] !== baseline.settings["prefetch-width"];
    return turnsCache && !forecast.readsDisk
      ? { reason: "every expert is resident, so prefetch and bias change nothing" }
      : undefined;
  };

  const kept: Planned[] = [];
  const dropped: Dropped[] = [];
  for (const candidate of candidates) {
    const outlook = outlooks.get(keyOf(placingOf(candidate))) as Outlook;
    const fault = "refusal" in outlook ? { reason: outlook.refusal } : objection(candidate, outlook);
    if (fault) addDropped(dropped, nameOf(candidate, baseline), fault.reason, fault.excess);
    else kept.push({ ...candidate, forecast: outlook as Forecast });
  }
  return { kept, dropped };
}
