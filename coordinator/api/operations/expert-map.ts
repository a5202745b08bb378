import type { LoadedModel } from "../../inference/loaded-model.js";

/** The body of GET /status/experts: for each layer and expert, its first owner and the rows that it has been given. */
export function expertMap({ plan, engine }: LoadedModel): object {
  const uses = new Map(engine.expertUses().map(({ layer, rows }) => [layer, rows]));
  const layers = plan.layout.layers.map(({ index, expertCount }, at) => {
    const placed = plan.placement?.layers[at];
    const each = (value: (expert: number) => number): number[] =>
      Array.from({ length: expertCount }, (_, expert) => value(expert));
    // llama.cpp routes a whole layer by itself, and watching it would slow it down.
    if (placed?.kind !== "sharded") return { index, owners: each(() => 0), rows: null };
    const owners = each((expert) => placed.owners[expert]?.[0] ?? 0);
    return { index, owners, rows: each((expert) => uses.get(index)?.[expert] ?? 0) };
  });
  return { version: 1, layers };
}
