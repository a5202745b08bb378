import { COORDINATOR_NAME } from "../../cluster/config.js";
import type { LoadedModel, NodeInfo } from "../../inference/loaded-model.js";
import { hitRate, type NodeUsage } from "../../inference/usage.js";

export interface NodeStatus extends NodeUsage {
  name: string;
  /** `absent` did not answer at the start, and `drained` was out of service then. Neither has a share. */
  state: NodeInfo["state"] | "absent" | "drained";
  /** Why it is lost or absent. */
  cause: string | null;
  backend: string;
  device: string;
  budgetBytes: number;
  hitRate: number;
}

/** The coordinator first. It asks no worker, so reading it often costs the cluster nothing. */
export function nodeStatuses(model: LoadedModel): NodeStatus[] {
  const { cluster, device, admission, placement } = model.plan;
  const { nodes } = model.usage();
  const figures = (usage: NodeUsage): NodeUsage & { hitRate: number } => ({ ...usage, hitRate: hitRate(usage) });
  const own = nodes[0] as NodeUsage;
  const workers = cluster.workers.map(({ name, hello }, at): NodeStatus => {
    const state = model.links[at + 1]?.state;
    return {
      name,
      state: state?.kind ?? "unused",
      cause: state?.kind === "lost" ? state.cause.message : null,
      backend: hello.backend,
      device: hello.device,
      budgetBytes: placement?.nodes[at + 1]?.arenaBytes ?? 0,
      ...figures(nodes[at + 1] as NodeUsage),
      ...(state?.kind === "lost" && { residentBytes: 0 }),
    };
  });
  const idle = Object.fromEntries(Object.keys(own).map((name) => [name, 0])) as Record<keyof NodeUsage, number>;
  const absent = cluster.absent.map(
    ({ name, error, drained }): NodeStatus => ({
      name,
      state: drained ? "drained" : "absent",
      cause: error.message,
      backend: "",
      device: "",
      budgetBytes: 0,
      ...figures(idle),
    }),
  );
  const coordinator: NodeStatus = {
    name: COORDINATOR_NAME,
    state: "ready",
    cause: null,
    backend: device.backend,
    device: device.description,
    budgetBytes: admission.expertBytes,
    ...figures(own),
  };
  return [coordinator, ...workers, ...absent];
}

/** A degraded cluster gives the same answers, more slowly. */
export function isDegraded(nodes: NodeStatus[]): boolean {
  return nodes.some(({ state }) => ["lost", "joining", "absent"].includes(state));
}
