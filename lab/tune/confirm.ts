import { isNoWorse } from "./pareto.js";
import type { Planned } from "./prune.js";
import { failed, hasPassed, judge, objectivesOf, type Passed, type SearchRequest, type Trial } from "./search.js";
import { meanSpeed, type Speed } from "./speed.js";

/** A trial that was measured again, with each of its timed runs. */
export type Fresh = Trial & { runs: Speed[] };

export interface Confirmation {
  /** What goes into the profile. It is deployable if it has no shortfalls. */
  pick: Fresh;
  /** Absent if the defaults cannot run. */
  baseline: Fresh | undefined;
  /** The sweep's favourite, where it lost the fresh run and the defaults took its place. */
  overturned?: Fresh;
}

/** Runs the favourite and the baseline again, in turns, since the best of many noisy trials is partly luck. */
export async function confirm(
  favourite: Passed,
  baseline: Trial | undefined,
  { goal, trials, rounds, signal }: Pick<SearchRequest, "goal" | "trials" | "rounds" | "signal">,
): Promise<Confirmation> {
  const occasion = { signal, fresh: true };
  const rivals = baseline?.speed && baseline !== favourite ? [favourite, baseline] : [favourite];
  const arms = rivals.map((trial) => ({ trial, runs: [] as Speed[], failure: undefined as Trial | undefined }));
  const lose = (candidate: Planned, error: unknown): Trial => {
    signal.throwIfAborted();
    return failed(candidate, error);
  };
  for (let round = 0; round < rounds; round++) {
    for (const arm of round % 2 ? arms.toReversed() : arms) {
      const { candidate } = arm.trial;
      try {
        if (!arm.failure) arm.runs.push((await trials.speed(candidate, occasion)).value);
      } catch (error) {
        arm.failure = lose(candidate, error);
      }
    }
  }
  const [own, other] = arms.map(
    ({ trial: { candidate, quality }, runs, failure }): Fresh => ({
      ...(failure ?? judge(candidate, quality as Passed["quality"], meanSpeed(runs), goal)),
      runs,
    }),
  ) as [Fresh, Fresh?];
  const rescore = async (arm: Fresh): Promise<Fresh> => {
    if (!arm.speed) return arm;
    const judged = await trials.quality(arm.candidate, occasion).then(
      ({ value }) => judge(arm.candidate, value, arm.speed, goal),
      (error: unknown) => lose(arm.candidate, error),
    );
    return { ...judged, runs: arm.runs };
  };

  const pick = await rescore(own);
  if (!other) return { pick, baseline: baseline === favourite ? pick : undefined };
  const wins = (rival: Fresh): boolean =>
    !hasPassed(rival) || (hasPassed(pick) && isNoWorse(objectivesOf(pick), objectivesOf(rival), goal.preset));
  if (wins(other)) return { pick, baseline: other };
  const defaults = await rescore(other);
  return wins(defaults) ? { pick, baseline: defaults } : { pick: defaults, baseline: defaults, overturned: pick };
}
