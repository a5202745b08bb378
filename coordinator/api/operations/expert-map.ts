import type { LoadedModel } from "../../inference/loaded-model.js";

/** The body of GET /status/experts: for each layer and expert, its first owner and the rows that it has been given. */
export function expertMap({ plan, engine }: LoadedModel): object {
  const uses = new Map(engine.expertUses().map(({ layer, rows }) => [layer, rows]));
  const layers = plan.layout.layers.map(({ index, expertCount }, at) => {
    const placed = plan.placement?.layers[at];
    const experts = Array.from({ length: expertCount }, (_, expert) => expert);
    const owners = experts.map((expert) => (placed?.kind === "sharded" ? (placed.owners[expert]?.[0] ?? 0) : 0));
    // Only the layers that this engine dispatches are counted. Watching llama.cpp route the others would slow it down.
    const counted = plan.shardedLayers.some((layer) => layer.index === index);
    return { index, owners, rows: counted ? experts.map((expert) => uses.get(index)?.[expert] ?? 0) : null };
  });
  return { version: 1, layers };
}
