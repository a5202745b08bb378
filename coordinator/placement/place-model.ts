import { log } from "../../core/log.js";
import { type Budget, budgetBytes, formatBytes, MiB } from "../../core/units.js";
import type { BackendChoice } from "../../native/addon.js";
import { COORDINATOR_NAME, type WorkerConfig } from "../cluster/config.js";
import type { Cluster } from "../cluster/connect.js";
import type { ModelLayout } from "../models/layout.js";
import { resolveBudgets } from "./budgets.js";
import type { PlannedKind } from "./candidates.js";
import type { NodeFacts, WireMode } from "./facts.js";
import { withMeasuredRates } from "./measured-facts.js";
import { describedOffer, describedWorkerOffer, type NodeOffer, ownOffer, workerOffer } from "./node-offers.js";
import { planFromFile } from "./plan-from-file.js";
import { PlanHistory } from "./plan-history.js";
import { dependsOnSpeed, type Plan, planPlacement } from "./plan-placement.js";
import { ownersOf } from "./shares.js";

export type PlacementChoice = "auto" | PlannedKind | { file: string };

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

const DEFAULT_CONTEXT_TOKENS = 4096;
/** Activations, logits and the process itself. */
const WORKING_BYTES = 300 * MiB;

function estimateReservedBytes(layout: ModelLayout, ctx: number | undefined): number {
  const tokens = ctx ?? Math.min(DEFAULT_CONTEXT_TOKENS, layout.contextLength);
  return layout.denseBytes + tokens * layout.kvBytesPerToken + WORKING_BYTES;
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

/** Decides which node computes which expert. In the result, `nodes[i + 1]` is `cluster.workers[i]`. */
export async function placeModel(
  layout: ModelLayout,
  cluster: Cluster,
  options: PlaceOptions = {},
): Promise<PlacedModel> {
  const { placement = "auto", capacity, replicas = 0, wire = "fast", promptTokens } = options;
  const localWorkers = cluster.workers.some((worker) => worker.local);
  const offers = await gatherOffers(layout, cluster, options);
  const workersServe = placement === "auto" ? localWorkers : placement !== "local";
  const budgets = settleBudgets(layout, offers, options, workersServe);
  const assumed = offers.map((offer, node): NodeFacts => ({ ...offer, budgetBytes: budgets[node] ?? 0 }));
  const toDecide =
    typeof placement === "string" && dependsOnSpeed(layout, assumed, { placement, localWorkers, capacity });
  const refresh = options.measure === "afresh" || options.replan;
  const probing = { ...ownDevice(cluster, options), refresh, signal: options.signal };
  const facts =
    toDecide || options.measure ? await withMeasuredRates(layout, assumed, cluster.workers, probing) : assumed;
  const measured = facts.every(({ source }) => source === "measured");

  if (typeof placement === "object") {
    const known = [...(cluster.config?.workers ?? []), ...cluster.absent].map(({ name }) => name);
    const away = [...new Set(known)].filter((name) => !facts.some((node) => node.name === name));
    return {
      ...(await planFromFile({ layout, nodes: facts, wire, capacity, promptTokens }, placement.file, away)),
      facts,
      measured,
    };
  }

  // The wire mode and the context are left out: a run that differs from its deploy only in those must send nothing.
  const asked = offers.map(({ key, wanted }) => JSON.stringify([key, wanted])).sort();
  const history = new PlanHistory(layout, { placement, capacity, replicas, asked });
  const keys = facts.map(({ key }) => key);
  const hasHistory = facts.length > 1 && placement !== "local";
  const previous = hasHistory && !options.replan ? await history.previous(keys.slice(1)) : undefined;
  const plan = planPlacement(
    layout,
    facts,
    { placement, localWorkers, capacity, replicas, wire, promptTokens },
    previous,
  );
  if (hasHistory && plan.kind !== "file" && options.remember !== false && !options.described) {
    await history.remember({ kind: plan.kind, keys, owners: ownersOf(layout, plan) });
  }
  return { ...plan, facts, measured };
}
