import { TitanError } from "../../core/errors.js";
import { sum } from "../../core/statistics.js";
import { type Budget, budgetBytes, formatBytes } from "../../core/units.js";
import type { ModelLayout } from "../../models/layout.js";
import { belowMinimum, budgetFlag, minimumArenaBytes } from "./arenas.js";

/** What a node has, and what the user asks of it. */
export interface MemoryOffer {
  name: string;
  machine: string;
  wanted: Budget;
  /** All of its machine's memory. */
  totalBytes: number;
  /** What its machine has to spare, for all nodes on it together. */
  spareBytes: number;
  /** The most that this node gives: for a worker, what its handshake says. */
  limitBytes: number;
}

export interface BudgetOptions {
  /** What the coordinator needs for dense weights, KV cache and activations. */
  reservedBytes: number;
  /** Whether the coordinator is served before the workers on its own machine, which add no memory to it. */
  coordinatorFirst: boolean;
  /** Whether other machines may take blocks with their KV cache, so that a coordinator with no budget is no error. */
  mayPool?: boolean;
}

function explicitBudget(layout: ModelLayout, offer: MemoryOffer, node: number, floorBytes: number): number | undefined {
  if (offer.wanted.kind === "auto") return undefined;
  const bytes = budgetBytes(offer.wanted, layout.expertBytes, 0);
  if (bytes < floorBytes) throw belowMinimum(offer.name, bytes, floorBytes, budgetFlag(node));
  if (bytes > offer.totalBytes) {
    const sizes = `${formatBytes(bytes)}, is above the ${formatBytes(offer.totalBytes)} of memory that its machine has`;
    throw new TitanError("over_budget", `the expert budget of ${offer.name}, ${sizes}`, {
      hint: `Lower ${budgetFlag(node)} or memory: in the cluster file, or set it to auto.`,
    });
  }
  return Math.min(bytes, offer.limitBytes);
}

/** Each node's bytes for experts. The `auto` nodes of a machine split what its other nodes leave. */
export function resolveBudgets(layout: ModelLayout, offers: MemoryOffer[], options: BudgetOptions): number[] {
  const floorBytes = minimumArenaBytes(layout.layers);
  const budgets = offers.map((offer, node) => explicitBudget(layout, offer, node, floorBytes));
  for (const machine of new Set(offers.map((offer) => offer.machine))) {
    const here = [...offers.entries()].filter(([, offer]) => offer.machine === machine);
    const own = here[0]?.[0] === 0 ? here[0][1] : undefined;
    const spareBytes = own ? own.spareBytes - options.reservedBytes : Math.max(...here.map(([, o]) => o.spareBytes));
    let leftBytes = spareBytes - sum(here.map(([node]) => Math.min(budgets[node] ?? 0, layout.expertBytes)));
    const open = here.filter(([node]) => budgets[node] === undefined);
    if (own && open[0]?.[0] === 0 && options.coordinatorFirst && open.length > 1) {
      open.shift();
      budgets[0] = Math.min(
        leftBytes,
        Math.max(floorBytes, Math.min(layout.expertBytes, leftBytes - open.length * floorBytes)),
      );
      leftBytes -= budgets[0];
    }
    for (const [rank, [node, offer]] of open.sort(([, a], [, b]) => a.limitBytes - b.limitBytes).entries()) {
      budgets[node] = Math.max(0, Math.min(offer.limitBytes, Math.floor(leftBytes / (open.length - rank))));
      leftBytes -= budgets[node];
    }
  }
  if ((budgets[0] ?? 0) < floorBytes && !options.mayPool) {
    const needs = `${formatBytes(options.reservedBytes)} for dense weights and context, and a minimum of ${formatBytes(floorBytes, "up")} for experts`;
    const spare = `${formatBytes(offers[0]?.spareBytes ?? 0)} to spare`;
    const shared = offers.some((offer, node) => node > 0 && offer.machine === offers[0]?.machine);
    throw new TitanError(
      "over_budget",
      `the coordinator needs ${needs}; its machine has ${spare}${shared ? ", shared with workers" : ""}`,
      {
        hint: "Close other programs, lower --ctx or --cache-type, choose a smaller model, or set the budget yourself with --memory.",
      },
    );
  }
  return budgets.map((bytes) => Math.max(0, bytes ?? 0));
}
