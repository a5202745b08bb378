import { log } from "../../core/log.js";
import { type Budget, budgetBytes, formatBytes, MiB } from "../../core/units.js";
import type { ModelLayout } from "../../models/layout.js";
import type { BackendChoice } from "../../native/addon.js";
import { COORDINATOR_NAME, type WorkerConfig } from "../cluster/config.js";
import type { Cluster } from "../cluster/connect.js";
import { resolveBudgets } from "./budgets.js";
import type { PlannedKind } from "./candidates.js";
import { type Cuts, choosePlan } from "./choose-plan.js";
import type { NodeFacts, WireMode } from "./facts.js";
import { withMeasuredRates } from "./measured-facts.js";
import { describedOffer, describedWorkerOffer, type NodeOffer, ownOffer, workerOffer } from "./node-offers.js";
import { ownersOf } from "./placement.js";
import { noStagesHere, planFromFile } from "./plan-from-file.js";
import { PlanHistory } from "./plan-history.js";
import { dependsOnSpeed, type Plan } from "./plan-placement.js";

export type PlacementChoice = "auto" | PlannedKind | "stages" | { file: string };

export interface PlaceOptions {
  placement?: PlacementChoice | undefined;
  /** These four overrule the cluster file. */
  memory?: Budget | undefined;
  workerMemory?: Budget | undefined;
  backend?: BackendChoice | undefined;
  threads?: number | undefined;
  capacity?: number | undefined;
  replicas?: number | undefined;
  wire?: WireMode | undefined;
  ctx?: number | undefined;
  /** Conversations at once. */
  sequences?: number | undefined;
  /** False rules stages out. Unless it is true, `auto` weighs them only with `cuts` or on paper. */
  stages?: boolean | undefined;
  cuts?: Cuts | undefined;
  /** Dense weights, KV cache and activations, taken off the coordinator's `auto` budget. Estimated unless given. */
  reservedBytes?: number | undefined;
  /** Ignores the plan in use, and stored measurements. */
  replan?: boolean | undefined;
  /** False for a dry run: the plan does not become the plan in use. */
  remember?: boolean | undefined;
  /** Asks for real speeds even where the plan does not depend on them. "afresh" also ignores the stored ones. */
  measure?: boolean | "afresh" | undefined;
  /** The prompt's length, for the prediction. */
  promptTokens?: number | undefined;
  /** Plans on paper: adds these workers. With no real worker, the coordinator too is as described, if it is. */
  described?: WorkerConfig[] | undefined;
  signal?: AbortSignal | undefined;
}

export interface PlacedModel extends Plan {
  /** What the plan was made from, for each node. */
  facts: NodeFacts[];
  /** Whether every node's speeds are real ones. They are not where the plan did not need them: hide the prediction then. */
  measured: boolean;
}

export const DEFAULT_CONTEXT_TOKENS = 4096;
/** Activations, logits and the process itself. */
const WORKING_BYTES = 300 * MiB;

export function contextTokensOf(layout: ModelLayout, ctx: number | undefined): number {
  return ctx ?? Math.min(DEFAULT_CONTEXT_TOKENS, layout.contextLength);
}

function estimateReservedBytes(layout: ModelLayout, ctx: number | undefined): number {
  return layout.denseBytes + contextTokensOf(layout, ctx) * layout.kvBytesPerToken + WORKING_BYTES;
}

function ownDevice(
  { config }: Cluster,
  options: PlaceOptions,
): { backend: BackendChoice; threads: number | undefined } {
  const own = config?.coordinator;
  return { backend: options.backend ?? own?.backend ?? "auto", threads: options.threads ?? own?.threads };
}

async function gatherOffers(layout: ModelLayout, cluster: Cluster, options: PlaceOptions): Promise<NodeOffer[]> {
  const own = cluster.config?.coordinator ?? {};
  const memory = options.memory ?? own.memory;
  const { backend, threads } = ownDevice(cluster, options);
  return [
    options.described && own.machine && cluster.workers.length === 0
      ? describedOffer(COORDINATOR_NAME, own.machine, memory)
      : ownOffer(memory, backend, threads),
    ...(await Promise.all(cluster.workers.map((w) => workerOffer(layout, w, options.workerMemory, options.signal)))),
    ...(options.described ?? []).map((config) => describedWorkerOffer(layout, config, options.workerMemory)),
  ];
}

function settleBudgets(layout: ModelLayout, offers: NodeOffer[], options: PlaceOptions, shared: boolean): number[] {
  if (options.capacity !== undefined) return offers.map((offer) => offer.limitBytes);
  const reservedBytes = options.reservedBytes ?? estimateReservedBytes(layout, options.ctx);
  for (const { name, wanted, limitBytes, totalBytes } of offers) {
    const bytes = budgetBytes(wanted, layout.expertBytes, 0);
    if (bytes <= totalBytes && limitBytes < Math.min(bytes, layout.expertBytes)) {
      log.warn(`${name} offers ${formatBytes(limitBytes)} for experts, not the ${formatBytes(bytes)} asked for`);
    }
  }
  return resolveBudgets(layout, offers, { reservedBytes, coordinatorFirst: !shared });
}

/** Whether the plan turns on the nodes' real speeds. */
function needsSpeeds(layout: ModelLayout, nodes: NodeFacts[], options: PlaceOptions, localWorkers: boolean): boolean {
  const { placement = "auto", capacity } = options;
  if (typeof placement === "object") return false;
  if (placement === "stages") return nodes.length > 1 && !localWorkers && capacity === undefined;
  return dependsOnSpeed(layout, nodes, { placement, localWorkers, capacity });
}

/** Decides which node computes which expert. In the result, `nodes[i + 1]` is `cluster.workers[i]`. */
export async function placeModel(
  layout: ModelLayout,
  cluster: Cluster,
  options: PlaceOptions = {},
): Promise<PlacedModel> {
  const { placement = "auto", capacity, replicas = 0, wire = "fast", promptTokens, sequences, cuts, signal } = options;
  if (placement === "stages" && options.stages === false) throw noStagesHere();
  const localWorkers = cluster.workers.some((worker) => worker.local);
  const offers = await gatherOffers(layout, cluster, options);
  const workersServe = placement === "auto" ? localWorkers : placement !== "local";
  const budgets = settleBudgets(layout, offers, options, workersServe);
  const assumed = offers.map((offer, node): NodeFacts => {
    const budgetBytes = budgets[node] ?? 0;
    return { ...offer, budgetBytes, roomBytes: offer.wanted.kind === "auto" ? budgetBytes : offer.limitBytes };
  });
  const probing = { ...ownDevice(cluster, options), refresh: options.measure === "afresh" || options.replan, signal };
  const measures = options.measure || needsSpeeds(layout, assumed, options, localWorkers);
  const facts = measures ? await withMeasuredRates(layout, assumed, cluster.workers, probing) : assumed;
  const measured = facts.every(({ source }) => source === "measured");
  const contextTokens = contextTokensOf(layout, options.ctx);
  const problem = { layout, nodes: facts, wire, capacity, promptTokens, sequences, contextTokens };

  if (typeof placement === "object") {
    const known = [...(cluster.config?.workers ?? []), ...cluster.absent].map(({ name }) => name);
    const away = [...new Set(known)].filter((name) => !facts.some((node) => node.name === name));
    return { ...(await planFromFile(problem, placement.file, away, options)), facts, measured };
  }

  // The wire mode, the context and the concurrency are left out: a run that differs from its deploy only in those
  // should send nothing.
  const asked = offers.map(({ key, wanted }) => JSON.stringify([key, wanted])).sort();
  const history = new PlanHistory(layout, { placement, capacity, replicas, asked, stages: options.stages !== false });
  const keys = facts.map(({ key }) => key);
  const hasHistory = facts.length > 1 && placement !== "local";
  const previous = hasHistory && !options.replan ? await history.previous(keys.slice(1)) : undefined;
  const stages = options.stages ?? Boolean(cuts || options.described);
  const plan = await choosePlan(problem, { placement, localWorkers, replicas, stages, cuts }, previous);
  if (hasHistory && plan.kind !== "file" && options.remember !== false && !options.described) {
    const kind = plan.kind === "stages" ? "layers" : plan.kind;
    await history.remember({ kind, keys, owners: ownersOf(layout, plan), stages: plan.stages });
  }
  return { ...plan, facts, measured };
}
