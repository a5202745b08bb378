import type { Estimate } from "./cost-model.js";
import type { Problem } from "./facts.js";
import type { Shares } from "./shares.js";

/** What the makers of candidate placements work from. */
export interface Search {
  problem: Problem;
  /** The workers that may be used; at least one. */
  workers: number[];
  /** Whether each of them must get a share. */
  everyWorker: boolean;
  estimate: Estimate;
  /** The smallest slot cache. */
  floorBytes: number;
  /** The shares of the plan in use, without the workers that have gone. */
  previous?: Shares | undefined;
}

/** For a spread that ignores speed: a node's weight is its budget, as far as the model can use it. */
export function evenWeight({ layout, nodes, capacity }: Problem, node: number): number {
  return capacity === undefined ? Math.min(1, (nodes[node]?.budgetBytes ?? 0) / layout.expertBytes) : 1;
}
