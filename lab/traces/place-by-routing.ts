import { assemble } from "../../coordinator/placement/arenas.js";
import { PLANNED_KINDS } from "../../coordinator/placement/candidates.js";
import type { Problem } from "../../coordinator/placement/facts.js";
import type { PlacedModel, PlaceOptions } from "../../coordinator/placement/place-model.js";
import {
  fractionsOf,
  type Owners,
  ownersOf,
  type Placement,
  shareBytes,
} from "../../coordinator/placement/placement.js";
import {
  dependsOnSpeed,
  leftOutOf,
  type Plan,
  planPlacement,
  TOLERANCE,
} from "../../coordinator/placement/plan-placement.js";
import { formatSpeed } from "../../coordinator/placement/reason.js";
import { isUsed } from "../../coordinator/placement/spread.js";
import { TitanError } from "../../core/errors.js";
import { sum } from "../../core/statistics.js";
import type { ModelLayout } from "../../models/layout.js";
import { type Firing, firingOf, groupExperts } from "./group-experts.js";
import { PlacementJudge, type Verdict } from "./placement-judge.js";
import { matchModel, type Trace, tokenCount } from "./trace.js";

const MAX_ROUNDS = 8;
/** The part of a node's share that one round hands over, and the speed that this must gain. */
const STEP = 1 / 6;
const MIN_GAIN = 1.01;

/** What `plan --json` adds under `routing`. */
export interface RoutingReport {
  source: string;
  tokens: number;
  /** Simulated, for the plan that would have been made without the traces. */
  gen_tps_without: number;
  /** `sufficient_bytes` is the least memory for experts that hits within a point of all that the node has. */
  nodes: { name: string; sufficient_bytes: number }[];
}

type Judged = Plan & { verdict: Verdict };

const speedOf = ({ verdict }: Judged): number => verdict.prediction.decodeTokensPerSec;

/** Gives `to` a step of what `from` has: of each layer that they share, or else of the layers that `from` has alone. */
function handOver(owners: Owners, from: number, to: number): Owners {
  const traded = (nodes: number[]): number[] => nodes.map((node) => (node === from ? to : node === to ? from : node));
  const alone = owners.filter((experts) => experts.every(([first]) => first === from));
  const striped = owners.some((experts) => experts.some(([first]) => first !== experts[0]?.[0]));
  const leaving = striped ? [] : alone.slice(0, Math.min(alone.length - 1, Math.ceil(STEP * alone.length)));
  return owners.map((experts) => {
    if (alone.includes(experts)) return leaving.includes(experts) ? experts.map(traded) : experts;
    const own = experts.filter(([first]) => first === from).length;
    let left = Math.min(own - 1, Math.ceil(STEP * own));
    return experts.map((nodes) => (nodes[0] === from && left-- > 0 ? traded(nodes) : nodes));
  });
}

class Refiner {
  readonly #problem: Problem;
  readonly #judge: PlacementJudge;
  readonly #firings: Firing[];
  /** Whether the stripe is forced, and so must go on using each worker. */
  readonly #everyWorker: boolean;

  constructor(problem: Problem, judge: PlacementJudge, trace: Trace, everyWorker: boolean) {
    this.#problem = problem;
    this.#everyWorker = everyWorker;
    this.#judge = judge;
    this.#firings = problem.layout.layers.map((_, layer) => firingOf(trace, layer));
  }

  async judged(plan: Plan): Promise<Judged> {
    return { ...plan, verdict: await this.#judge.replay(plan) };
  }

  /** Undefined if some node's memory or store cannot take its part, or a worker that must be used is not. */
  async #withOwners(plan: Plan, owners: Owners): Promise<Judged | undefined> {
    const { layout, nodes } = this.#problem;
    const ranks = Array.from({ length: Math.max(...owners.map(([first]) => first?.length ?? 1)) + 1 }, (_, rank) =>
      fractionsOf(
        owners.map((experts) => experts.map((list) => list.slice(rank))),
        nodes.length,
      ),
    );
    const overflows = nodes.some(
      ({ storeBytes }, node) => sum(ranks.map((held) => shareBytes(layout, held, node))) > storeBytes,
    );
    const placed = overflows ? undefined : unlessRefused(() => assemble(this.#problem, owners));
    const judged = placed && (await this.judged({ ...plan, ...placed }));
    const idle = judged?.verdict.prediction.nodes.some(
      ({ workShare }, node) => node > 0 && !isUsed(this.#problem, node, workShare),
    );
    return this.#everyWorker && plan.kind === "striped" && idle ? undefined : judged;
  }

  /** Grouping saves calls, but leaves fewer disks and cores at work on a token. It stays unless that is slower. */
  async #grouped(plan: Plan, owners: Owners): Promise<Judged | undefined> {
    const groups = owners.map((experts, at) => groupExperts(experts, this.#firings[at] as Firing));
    const [grouped, plain] = await Promise.all([this.#withOwners(plan, groups), this.#withOwners(plan, owners)]);
    return grouped && plain && speedOf(plain) > MIN_GAIN * speedOf(grouped) ? plain : (grouped ?? plain);
  }

  /** Groups the experts, and with `resizes` moves work from the busiest nodes for as long as that is faster. */
  async refined(plan: Plan, resizes: boolean): Promise<Judged> {
    const { layout } = this.#problem;
    if (plan.stages || plan.kind === "local") return this.judged(plan);
    let best = (await this.#grouped(plan, ownersOf(layout, plan))) ?? (await this.judged(plan));
    for (let round = 0, before: Judged | undefined; resizes && round < MAX_ROUNDS && before !== best; round++) {
      before = best;
      const { busyMs } = best.verdict;
      const workers = [...busyMs.keys()].filter((node) => node > 0 && best.nodes[node]?.arenaBytes);
      const [idlest = 0, ...rest] = workers.sort((a, b) => (busyMs[a] ?? 0) - (busyMs[b] ?? 0));
      const busiest = rest.at(-1) ?? idlest;
      for (const [from, to] of [
        [busiest, idlest],
        [busiest, 0],
        [0, idlest],
      ] as const) {
        const tried = from === to ? undefined : await this.#grouped(best, handOver(ownersOf(layout, best), from, to));
        if (tried && speedOf(tried) > MIN_GAIN * speedOf(best)) best = tried;
      }
    }
    return best;
  }
}

function unlessRefused<Value>(attempt: () => Value): Value | undefined {
  try {
    return attempt();
  } catch (error) {
    if (error instanceof TitanError) return undefined;
    throw error;
  }
}

const withVerdict = ({ prediction, verdict }: Judged): Plan["prediction"] => ({ ...prediction, ...verdict.prediction });

/** Improves a plan by replaying measured routing on it, and on the other kinds of placement if the choice is open. */
export async function placeByRouting(
  layout: ModelLayout,
  placed: PlacedModel,
  given: Trace,
  options: PlaceOptions & { localWorkers?: number | undefined },
): Promise<{ placed: PlacedModel; routing: RoutingReport }> {
  const { placement = "auto", capacity, replicas, wire = "fast", promptTokens, signal } = options;
  const trace = matchModel(given, layout);
  const problem: Problem = { layout, nodes: placed.facts, wire, capacity };
  const judge = new PlacementJudge(problem, trace, signal);
  const refiner = new Refiner(problem, judge, trace, placement === "striped" || Boolean(options.localWorkers));
  const asked = { localWorkers: Boolean(options.localWorkers), capacity, replicas, wire, promptTokens };
  const isFree = (kind: Placement["kind"] | "auto"): boolean =>
    kind !== "file" && kind !== "stages" && dependsOnSpeed(layout, placed.facts, { ...asked, placement: kind });

  const before = await refiner.judged(placed);
  const own = placed.kind === "file" ? before : await refiner.refined(placed, isFree(placed.kind));
  const rivals: Judged[] = [];
  for (const kind of PLANNED_KINDS.filter((other) => other !== placed.kind)) {
    const plan = unlessRefused(() => planPlacement(layout, placed.facts, { ...asked, placement: kind }));
    if (plan) rivals.push(await refiner.refined(plan, isFree(kind)));
  }
  const [fastest = own] =
    placement === "auto" && isFree("auto") ? rivals.toSorted((a, b) => speedOf(b) - speedOf(a)) : [];
  const best = speedOf(fastest) * (1 - TOLERANCE) > speedOf(own) ? fastest : own;

  const speeds = `${formatSpeed(speedOf(best))} against ${formatSpeed(speedOf(before))} for the plan made without them`;
  const { verdict, ...plan } = best;
  const sufficient = await judge.sufficientBytes(best);
  return {
    placed: {
      ...placed,
      ...plan,
      stages: plan.stages,
      reason: `${best.kind === "file" ? placed.reason : `Place the experts as ${best.kind}.`} Replaying the traces gives ${speeds}.`,
      prediction: withVerdict(best),
      alternatives: [own, ...rivals].map((other) => ({ kind: other.kind, prediction: withVerdict(other) })),
      leftOut: best === own ? placed.leftOut : leftOutOf(best.nodes, () => "the traces show no gain from it"),
    },
    routing: {
      source: trace.source,
      tokens: tokenCount(trace),
      gen_tps_without: speedOf(before),
      nodes: best.nodes.map(({ name }, node) => ({ name, sufficient_bytes: sufficient[node] ?? 0 })),
    },
  };
}
