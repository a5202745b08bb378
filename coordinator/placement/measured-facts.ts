import type { ModelLayout } from "../../models/layout.js";
import type { WorkerHandle } from "../cluster/connect.js";
import type { NodeFacts, Rates } from "./facts.js";
import { type Measured, measureLocal, measureWorker } from "./measure.js";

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
