/** Which node computes which expert. Nodes are numbered as in `nodes`; 0 is the coordinator. */
export interface Placement {
  kind: "local" | "layers" | "striped" | "stages" | "file";
  /** Why it was chosen, as a sentence for the user. */
  reason: string;
  nodes: NodeShare[];
  /** One for each of the model's expert layers, in order. */
  layers: LayerPlacement[];
  /** Only for the kind "stages". In pipeline order, they cover all blocks; the coordinator's is last. */
  stages?: Stage[] | undefined;
}

/** The blocks from `first` up to but not including `end`, with their attention. The coordinator's may be empty. */
export interface Stage {
  node: number;
  first: number;
  end: number;
}

export interface NodeShare {
  name: string;
  /**
   * Memory for its slot cache; 0 for a worker that is left out. The coordinator's whole layers are not in it.
   * If any layer is sharded, the coordinator's holds at least `minimumArenaBytes`, for failover.
   * With stages, the coordinator has no such floor, and a worker's is its memory for experts, in slots or whole.
   */
  arenaBytes: number;
}

export type LayerPlacement =
  /** llama.cpp keeps the layer on the coordinator, with no detour. */
  | { kind: "whole"; index: number }
  /** For each expert, its owners in the order to try. The coordinator is always the last resort, listed or not. */
  | { kind: "sharded"; index: number; owners: number[][] };

/** The experts that a node must be able to serve, replicas included. Layers where it has none are left out. */
export function expertsOf(placement: Placement, node: number): { index: number; experts: number[] }[] {
  return placement.layers.flatMap((layer) => {
    if (layer.kind === "whole") return [];
    const experts = layer.owners.flatMap((owners, expert) => (owners.includes(node) ? [expert] : []));
    return experts.length > 0 ? [{ index: layer.index, experts }] : [];
  });
}
