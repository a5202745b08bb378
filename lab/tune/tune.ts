import { snakeCased } from "../../coordinator/scheduling/run-record.js";
import { log } from "../../core/log.js";
import { formatDuration } from "../../core/units.js";
import { shortfallsOf } from "../quality/floor.js";
import { confirm } from "./confirm.js";
import { explain } from "./explain.js";
import { Forecaster, type Outlook } from "./forecast.js";
import { describeGoalFloor, type Goal } from "./goal.js";
import { paretoSet, pickBy } from "./pareto.js";
import { type Dropped, placingOf, prune } from "./prune.js";
import { freshRecord, type GoalResult, trialRecord } from "./result.js";
import { hasPassed, objectivesOf, search, type Trial } from "./search.js";
import { type Candidate, keyOf, nameOf } from "./settings.js";
import { type Model, type Setting, trialsOf } from "./trials.js";

export const DEFAULT_BUDGET_MS = 10 * 60_000;
export const DEFAULT_ROUNDS = 2;

/** A goal with all that is to be considered for it, the baseline first. */
export interface Assignment {
  goal: Goal;
  candidates: Candidate[];
}

async function outlooksOf(
  { goal, candidates }: Assignment,
  setting: Setting,
  signal: AbortSignal,
): Promise<Map<string, Outlook>> {
  const forecaster = new Forecaster();
  const outlooks = new Map<string, Outlook>();
  const { threads, ctx, wire } = setting.parse(setting.baseline.settings);
  try {
    for (const placing of candidates.map(placingOf)) {
      if (outlooks.has(keyOf(placing))) continue;
      const options = { ...setting.parse(placing.settings), threads, ctx, wire, signal };
      const { layout } = setting.models.get(placing.variant) as Model;
      outlooks.set(keyOf(placing), await forecaster.outlook(layout, options, goal));
    }
    return outlooks;
  } finally {
    await forecaster.close();
  }
}

/** The one whose worst shortfall is least. Where some kept the quality, those that did not, and went untimed, are out. */
function nearestOf(tried: Trial[], pruned: Dropped[], baseline: Candidate, { floor }: Goal): GoalResult["nearest"] {
  const sound = tried.filter(({ quality }) => quality && shortfallsOf(quality, floor).length === 0);
  const run = (sound.length > 0 ? sound : tried).map(({ candidate, shortfalls: [worst] }) => ({
    name: nameOf(candidate, baseline),
    reason: worst?.reason ?? "",
    excess: worst?.excess ?? 0,
  }));
  const predicted = pruned.map(({ example, reason, excess }) => ({
    name: example,
    reason,
    excess: excess ?? Infinity,
  }));
  const [nearest] = [...run, ...predicted].sort((a, b) => (a.excess === b.excess ? 0 : a.excess - b.excess));
  return nearest ? { name: nearest.name, reason: nearest.reason } : null;
}

async function tuneGoal(
  assignment: Assignment,
  setting: Setting,
  limits: { deadlineMs: number; rounds: number; signal: AbortSignal },
): Promise<GoalResult> {
  const { goal, candidates } = assignment;
  const { baseline } = setting;
  const { kept, dropped } = prune(candidates, await outlooksOf(assignment, setting, limits.signal), goal);
  const trials = await trialsOf(setting, goal, limits.signal);
  const time = formatDuration(Math.max(0, limits.deadlineMs - performance.now()));
  log.info(
    `${goal.name}: ${kept.length} of ${candidates.length} candidates are left after planning, and ${time} to try them`,
  );
  const request = { ...limits, goal, baseline, candidates: kept, trials };
  const { tried, untried, dropped: doomed } = await search(request);
  const passed = tried.filter(hasPassed);
  const front = new Set<Trial>(paretoSet(passed, objectivesOf));
  const favourite = pickBy(passed, objectivesOf, goal.preset);
  if (favourite) log.info(`${goal.name}: running ${nameOf(favourite.candidate, baseline)} afresh`);
  const defaults = tried.find(({ candidate }) => keyOf(candidate) === keyOf(baseline));
  const fresh = favourite && (await confirm(favourite, defaults, request));
  const facts = {
    name: goal.name,
    preset: goal.preset,
    floor: snakeCased(goal.floor),
    workload: goal.workload,
    deployable: fresh !== undefined && hasPassed(fresh.pick),
    pick: freshRecord(fresh?.pick, baseline),
    baseline: freshRecord(fresh?.baseline, baseline),
    overturned: freshRecord(fresh?.overturned, baseline),
    nearest: fresh ? null : nearestOf(tried, dropped, baseline, goal),
    candidates: candidates.length,
    trials: tried.map((trial) => ({ ...trialRecord(trial, baseline), pareto: front.has(trial) })),
    pruned: [...dropped, ...doomed],
    untried,
  };
  return { ...facts, explanation: explain(facts, describeGoalFloor(goal.floor)) };
}

/** Tunes the goals in turn. Each gets an equal part of the time that is left. */
export async function tuneGoals(
  assignments: readonly Assignment[],
  setting: Setting,
  {
    budgetMs = DEFAULT_BUDGET_MS,
    rounds = DEFAULT_ROUNDS,
    signal,
  }: { budgetMs?: number | undefined; rounds?: number | undefined; signal: AbortSignal },
): Promise<GoalResult[]> {
  const endMs = performance.now() + budgetMs;
  const results: GoalResult[] = [];
  for (const [at, assignment] of assignments.entries()) {
    const deadlineMs = performance.now() + (endMs - performance.now()) / (assignments.length - at);
    results.push(await tuneGoal(assignment, setting, { deadlineMs, rounds, signal }));
  }
  return results;
}
