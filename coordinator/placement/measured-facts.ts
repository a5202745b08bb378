import type { ModelLayout } from "../../models/layout.js";
import type { WorkerHandle } from "../cluster/connect.js";
import { type HopFacts, inKeyOrder, type NodeFacts, type Rates } from "./facts.js";
import { type Measured, type MeasureOptions, measureBetween, measureLocal, measureWorker } from "./measure.js";

const OWN_RATES: (keyof Rates)[] = ["computeBytesPerSec", "prefillBytesPerSec", "diskBytesPerSec"];
const WORKER_RATES: (keyof Rates)[] = [...OWN_RATES, "linkBytesPerSec", "roundTripMs"];

/** Replaces assumed rates by real ones, which are stored for later commands. `nodes[i + 1]` is `workers[i]`. */
export function withMeasuredRates(
  layout: ModelLayout,
  nodes: NodeFacts[],
  workers: WorkerHandle[],
  options: NonNullable<Parameters<typeof measureLocal>[1]>,
): Promise<NodeFacts[]> {
  return Promise.all(
    nodes.map(async (facts, node): Promise<NodeFacts> => {
      if (facts.source === "described") return facts;
      const worker = workers[node - 1];
      const rates: Measured = await (worker ? measureWorker(worker, layout, options) : measureLocal(layout, options));
      const complete = (worker ? WORKER_RATES : OWN_RATES).every((key) => key in rates);
      return { ...facts, ...rates, source: complete ? "measured" : "assumed" };
    }),
  );
}

/** Each worker's link is measured to this many that follow it: all pairs of a few workers, and not of many. */
const NEIGHBOURS = 3;

/** Adds the links between workers. Where one cannot dial another, the other may still be able to dial it. */
export async function withMeasuredHops(
  nodes: NodeFacts[],
  workers: WorkerHandle[],
  options: MeasureOptions,
): Promise<NodeFacts[]> {
  const ends = workers
    .map((worker, at) => ({ worker, key: (nodes[at + 1] as NodeFacts).key, hops: {} as Record<string, HopFacts> }))
    .sort((a, b) => inKeyOrder(a.key, b.key));
  // In one round, no worker receives from two others.
  for (let distance = 1; distance <= NEIGHBOURS; distance++) {
    const round = ends.slice(distance).map(async (to, at) => {
      const from = ends[at] as typeof to;
      const hop = await measureBetween(from.worker, to.worker, options);
      from.hops[to.key] = hop;
      if ("reason" in hop) to.hops[from.key] = await measureBetween(to.worker, from.worker, options);
    });
    await Promise.all(round);
  }
  return nodes.map((facts) => ({ ...facts, hops: ends.find(({ key }) => key === facts.key)?.hops }));
}
