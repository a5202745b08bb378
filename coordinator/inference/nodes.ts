import { KiB } from "../../core/units.js";
import { isReady, type LinkState } from "./cluster-state.js";
import type { LoadedModel } from "./loaded-model.js";
import { COORDINATOR } from "./topology.js";

/** A worker that is gone must not hold up the report. */
const STATISTICS_TIMEOUT_MS = 1000;

export interface NodeInfo {
  name: string;
  backend: string;
  device: string;
  /** `unused` is a worker that the planner left out. */
  state: LinkState["kind"] | "unused";
  /** Why it is lost. */
  cause: string | null;
  /** Its slot cache. The coordinator's includes the layers kept whole, and the stages that it has taken over. */
  budgetBytes: number;
}

/** The coordinator first. It asks no worker, so reading it often costs the cluster nothing. */
export function describeNodes({ plan, topology, supervisor, cluster }: LoadedModel): NodeInfo[] {
  return [...topology.nodes.values()].map(({ id, name, index, arenaBytes }): NodeInfo => {
    const hello = cluster.workers[index - 1]?.hello;
    if (!hello) {
      const budgetBytes = plan.admission.expertBytes + supervisor.takeovers().arenaBytes;
      const { backend, description } = plan.device;
      return { name, backend, device: description, state: "ready", cause: null, budgetBytes };
    }
    const link = supervisor.state.workers.get(id)?.link;
    return {
      name,
      backend: link?.kind === "ready" ? link.backend : hello.backend,
      device: hello.device,
      state: link?.kind ?? "unused",
      cause: link?.kind === "lost" ? link.cause.message : null,
      budgetBytes: arenaBytes,
    };
  });
}

/** Asks each worker. One that cannot be asked has 0. */
export function peakRssBytes(model: LoadedModel): Promise<number[]> {
  const peaks = describeNodes(model).map(async ({ state }, index) => {
    const worker = model.cluster.workers[index - 1];
    if (!worker) return process.resourceUsage().maxRSS * KiB;
    const asked = state === "lost" ? undefined : worker.statistics({ timeoutMs: STATISTICS_TIMEOUT_MS });
    return (await asked?.catch(() => undefined))?.peakRssBytes ?? 0;
  });
  return Promise.all(peaks);
}

/** For each expert layer and each of its experts, the index of the node that would compute it now. */
export function currentOwners({ plan, topology, supervisor: { state } }: LoadedModel): number[][] {
  const serves = [...topology.nodes.keys()].map(
    (id) =>
      id === COORDINATOR ||
      (isReady(state, id) && !topology.stages.some(({ worker, takeover }) => worker === id && takeover)),
  );
  return plan.layout.layers.map(({ expertCount }, at) => {
    const placed = topology.placement?.layers[at];
    const owners = placed?.kind === "sharded" ? placed.owners : [];
    return Array.from({ length: expertCount }, (_, expert) => owners[expert]?.find((node) => serves[node]) ?? 0);
  });
}

/** The experts that are in the memory of the worker that would be asked for them, as layer * 65536 + expert. */
export function heldByWorkers(model: LoadedModel): Uint32Array {
  const held = currentOwners(model).flatMap((owners, at) => {
    const firstId = (model.plan.layout.layers[at]?.index ?? 0) * 65_536;
    return owners.flatMap((node, expert) =>
      model.links[node]?.resident.has(firstId + expert) ? firstId + expert : [],
    );
  });
  return Uint32Array.from(held);
}
