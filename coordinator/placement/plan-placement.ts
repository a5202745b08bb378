import { TitanError } from "../../core/errors.js";
import { sum } from "../../core/statistics.js";
import type { ModelLayout } from "../../models/layout.js";
import { assemble, belowMinimum, budgetFlag, checkCapacity, minimumArenaBytes } from "./arenas.js";
import {
  appraise,
  type Candidate,
  candidatesOf,
  keptCandidate,
  PLANNED_KINDS,
  type PlannedKind,
  pick,
  speedOf,
} from "./candidates.js";
import { estimator, type Prediction, predict } from "./cost-model.js";
import { addReplicas, dealExperts } from "./deal.js";
import type { NodeFacts, Problem, WireMode } from "./facts.js";
import type { Failover } from "./failover.js";
import { fractionsOf, type Owners, type Placement, type Stage } from "./placement.js";
import { type Decision, explain } from "./reason.js";
import { isUsed, type Search } from "./spread.js";

/** The speed that a plan may give up to send fewer experts. The cost model is no more exact than this. */
export const TOLERANCE = 0.05;
/** The same when only measurements and free memory have changed, since both are noisy. */
export const NOISE_TOLERANCE = 0.25;

export interface PlanOptions {
  placement?: "auto" | PlannedKind | undefined;
  /** The workers exist to be used, so `auto` stripes over all of them. */
  localWorkers?: boolean | undefined;
  capacity?: number | undefined;
  /** More owners for each expert that a worker has. */
  replicas?: number | undefined;
  wire?: WireMode | undefined;
  /** Bears only on the predictions, never on the choice. */
  promptTokens?: number | undefined;
  /** Conversations at once. Decode speeds are their total. */
  sequences?: number | undefined;
}

export interface PreviousPlan {
  kind: PlannedKind;
  /** The `key` of each node that `owners` counts. */
  keys: string[];
  owners: Owners;
  /** If it had stages; its kind is then "layers", which has the same owners. */
  stages?: Stage[] | undefined;
  /** Whether it was made for the same workers and options. */
  sameRequest: boolean;
}

export interface Plan extends Placement {
  prediction: Prediction;
  /** What `--placement` would give for each kind; for the plan's own kind, the plan. */
  alternatives: { kind: Placement["kind"]; prediction: Prediction }[];
  /** The workers with no experts. */
  leftOut: { name: string; reason: string }[];
  /** Only on stages. */
  failover?: Failover | undefined;
}

/** Whether a forced placement is spread by budget alone: by speed, it would give workers next to nothing. */
function spreadsEvenly(layout: ModelLayout, nodes: NodeFacts[], options: PlanOptions): boolean {
  return (
    Boolean(options.localWorkers) ||
    options.capacity !== undefined ||
    layout.expertBytes <= (nodes[0]?.budgetBytes ?? 0)
  );
}

/** False where the plan is the same whatever the nodes' speeds, so that nothing needs measuring. */
export function dependsOnSpeed(layout: ModelLayout, nodes: NodeFacts[], options: PlanOptions): boolean {
  const { placement = "auto", localWorkers } = options;
  if (nodes.length === 1 || placement === "local" || localWorkers) return false;
  return placement === "auto" || !spreadsEvenly(layout, nodes, options);
}

function renumber({ keys, owners }: PreviousPlan, nodes: NodeFacts[], workers: number[]): Owners {
  const now = keys.map((key, old) => (old === 0 ? 0 : workers.find((node) => nodes[node]?.key === key)));
  return owners.map((experts) => experts.map((old) => old.flatMap((node) => now[node] ?? [])));
}

function checkForced({ layout, nodes }: Problem, kind: PlannedKind, floorBytes: number): void {
  if (kind === "local") return;
  if (nodes.length === 1) {
    throw new TitanError("invalid_input", `--placement ${kind} needs a worker, and none is available`, {
      hint: "Start the cluster's workers with `titan up`, or pass --local-workers N.",
    });
  }
  const expertCount = sum(layout.layers.map((layer) => layer.expertCount));
  if (nodes.length > expertCount) {
    const message = `the model's ${expertCount} experts are too few for ${nodes.length} nodes to have one each`;
    throw new TitanError("invalid_input", message, { hint: "Use fewer workers." });
  }
  for (const [node, { name, budgetBytes }] of nodes.entries()) {
    if (budgetBytes < floorBytes) throw belowMinimum(name, budgetBytes, floorBytes, budgetFlag(node));
  }
}

export function leftOutOf(nodes: Placement["nodes"], why: (node: number) => string): Plan["leftOut"] {
  return nodes.flatMap(({ name, arenaBytes }, node) => (node > 0 && !arenaBytes ? [{ name, reason: why(node) }] : []));
}

/** Chooses where each expert lives. Pure: the same arguments give the same plan. `nodes[0]` is the coordinator. */
export function planPlacement(
  layout: ModelLayout,
  nodes: NodeFacts[],
  options: PlanOptions = {},
  previous?: PreviousPlan,
): Plan {
  const { placement = "auto", capacity, replicas = 0, wire = "fast" } = options;
  const problem: Problem = { layout, nodes, wire, capacity, sequences: options.sequences };
  const floorBytes = minimumArenaBytes(layout.layers);
  const forced = placement !== "auto" ? placement : options.localWorkers && nodes.length > 1 ? "striped" : undefined;
  checkCapacity(problem);
  if (forced) checkForced(problem, forced, floorBytes);

  const workers = [...nodes.keys()].filter((node) => node > 0 && (nodes[node]?.budgetBytes ?? 0) >= floorBytes);
  const held = previous && renumber(previous, nodes, workers);
  const heldFractions = held && fractionsOf(held, nodes.length);
  const search: Search = {
    problem,
    workers,
    everyWorker: true,
    estimate: estimator(problem),
    floorBytes,
    previous: heldFractions,
  };
  const even = spreadsEvenly(layout, nodes, options);
  const kinds = workers.length > 0 ? PLANNED_KINDS : (["local"] as const);
  const ifForced = kinds.flatMap((kind) => pick(candidatesOf(search, kind, even), TOLERANCE) ?? []);
  const contenders = forced
    ? ifForced.filter(({ kind }) => kind === forced)
    : kinds.flatMap((kind) => candidatesOf({ ...search, everyWorker: false }, kind, capacity !== undefined));

  const kept = previous && heldFractions && keptCandidate(search, previous.kind, heldFractions);
  const usesAll = workers.every((node) => {
    const work = kept?.prediction.nodes[node]?.workShare ?? 0;
    return forced === "striped" ? isUsed(problem, node, work) : work > 0;
  });
  const mayKeep = !forced || (kept?.kind === forced && usesAll && (previous?.sameRequest || !even));
  const best = pick(kept && mayKeep ? [kept, ...contenders] : contenders, TOLERANCE) as Candidate;
  const settled = kept?.fits && mayKeep && previous?.sameRequest && kept.movedBytes === 0;
  const keeps = settled && ((forced && even) || speedOf(kept) >= speedOf(best) * (1 - NOISE_TOLERANCE));
  const { kind, fractions } = keeps ? kept : best;

  const placed = assemble(
    problem,
    addReplicas(problem, dealExperts(problem, fractions, held), workers, replicas, held),
  );
  const asked: Problem = { ...problem, promptTokens: options.promptTokens };
  const prediction = predict(asked, { ...placed, kind, reason: "" });
  const alternatives = ifForced.map((other) => ({
    kind: other.kind,
    prediction:
      other.kind === kind
        ? prediction
        : appraise({ ...search, problem: asked }, other.kind, other.fractions).prediction,
  }));
  const localTokensPerSec = alternatives[0]?.prediction.decodeTokensPerSec ?? 0;
  let ground: Decision["ground"] = keeps && kind !== best.kind ? "kept" : "speed";
  if (forced) ground = placement === "auto" ? "local workers" : "forced";
  else if (workers.length === 0) ground = "no workers";
  const idle = (node: number): string => {
    if (!workers.includes(node)) return "its memory is below the model's minimum";
    return kind === "local" ? "the plan stays local" : "it would slow the rest, or gain them too little";
  };
  return {
    ...placed,
    kind,
    reason: explain(problem, placed, { kind, ground, prediction, localTokensPerSec }),
    prediction,
    alternatives,
    leftOut: leftOutOf(placed.nodes, idle),
  };
}
