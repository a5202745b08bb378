import { type Cluster, connectCluster } from "../../coordinator/cluster/connect.js";
import { loadModel } from "../../coordinator/inference/load.js";
import type { LoadedModel } from "../../coordinator/inference/loaded-model.js";
import { describeNodes } from "../../coordinator/inference/nodes.js";
import type { LoadOptions } from "../../coordinator/inference/options.js";
import { TitanError } from "../../core/errors.js";
import type { Budget } from "../../core/units.js";
import { readLayout } from "../../models/read-layout.js";
import { addon, type BackendChoice } from "../../native/addon.js";
import type { Path } from "./tasks.js";

const NO_WORKERS: Cluster = { workers: [], absent: [], close: async () => {} };
const QUARTER: Budget = { kind: "share", share: 0.25 };

/** They serve every task of this process, and end with it. */
let workers: Promise<Cluster> | undefined;

function optionsOf(path: Path, experts: number): LoadOptions {
  const options: Record<Path, LoadOptions> = {
    stock: { stock: true },
    auto: {},
    slots: { capacity: experts },
    streamed: { memory: QUARTER },
    striped: { placement: "striped" },
    stages: { placement: "stages" },
    "stages-streamed": { placement: "stages", capacity: experts / 4 },
  };
  return options[path];
}

/** Failover and the CPU's stand-in kernels give right answers, and so would hide that the path under test failed. */
async function checkPathWasTaken(model: LoadedModel, path: Path, backend: BackendChoice): Promise<void> {
  const wanted = addon().describeDevice(backend).backend;
  const { nodes } = model.usage();
  const faults = describeNodes(model).flatMap((node, at) => {
    const usage = nodes[at];
    if (node.state !== "ready" || !usage || usage.failovers + usage.losses > 0) return `${node.name} was lost`;
    if (node.backend !== wanted) return `${node.name} computed on ${node.backend}`;
    return at > 0 && usage.expertRows === 0 ? `${node.name} computed nothing` : [];
  });
  if (path === "slots" || path === "streamed") {
    const { backend: used, counters } = model.engine.cacheStatus();
    if (used !== wanted) faults.push(`the slots computed on ${used}`);
    if (counters.residentHits + counters.misses === 0) faults.push("no slot was used");
  }
  if (faults.length > 0) throw new TitanError("unavailable", faults.join(", "));
}

/** Loads a file in one of Titan's ways, and passes it to `use`. */
export async function onPath<Result>(
  file: string,
  path: Path,
  given: LoadOptions & { backend: BackendChoice },
  use: (model: LoadedModel) => Promise<Result>,
): Promise<Result> {
  const layout = await readLayout(file);
  const options = optionsOf(path, layout.layers[0]?.expertCount ?? 0);
  let connected = NO_WORKERS;
  if (options.placement) {
    workers ??= connectCluster({ localWorkers: 2, backend: given.backend, threads: given.threads });
    connected = await workers;
    if (connected.absent[0]) throw connected.absent[0].error;
  }
  const model = await loadModel(layout, { ctx: 1024, hedge: false, cold: true, connected, ...options, ...given });
  try {
    const result = await use(model);
    await checkPathWasTaken(model, path, given.backend);
    return result;
  } finally {
    await model.close();
  }
}
