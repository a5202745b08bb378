import { TitanError } from "../../core/errors.js";
import { formatBytes } from "../../core/units.js";
import { spendMemory } from "./arenas.js";
import type { NodeFacts, Problem } from "./facts.js";
import { minimumArenaBytes } from "./minimum-arena.js";
import type { Placement } from "./placement.js";
import type { Owners, Shares } from "./shares.js";

export function belowMinimum(name: string, budgetBytes: number, floorBytes: number, flag: string): TitanError {
  const minimum = formatBytes(floorBytes, "up");
  const message = `the expert budget of ${name}, ${formatBytes(budgetBytes)}, is below this model's minimum of ${minimum}`;
  return new TitanError("over_budget", `${message} (the experts that one token uses in one layer)`, {
    hint: `Give it at least ${minimum} with ${flag} or memory: in the cluster file, or choose a smaller model.`,
  });
}

export const budgetFlag = (node: number): string => (node === 0 ? "--memory" : "--worker-memory");

function heldShares(owners: Owners, nodeCount: number): Shares {
  return owners.map((experts) => {
    const counts = new Array<number>(nodeCount).fill(0);
    for (const nodes of experts) for (const node of nodes) counts[node] = (counts[node] ?? 0) + 1;
    return counts.map((count) => count / experts.length);
  });
}

export function checkCapacity({ layout, capacity }: Problem): void {
  const needed = Math.max(...layout.layers.map((layer) => layer.expertsUsed));
  if (capacity === undefined || capacity >= needed) return;
  const message = `--capacity ${capacity} is below this model's minimum of ${needed} slots a layer`;
  throw new TitanError("over_budget", `${message} (the experts that one token uses)`, {
    hint: `Give --capacity ${needed} or more.`,
  });
}

/** Completes a table of owners with whole layers and arenas. Refuses one that a node's memory cannot serve. */
export function assemble(problem: Problem, owners: Owners): Pick<Placement, "nodes" | "layers"> {
  const { layout, nodes, capacity } = problem;
  const floorBytes = minimumArenaBytes(layout.layers);
  const held = heldShares(owners, nodes.length);
  const { whole, arenaBytes } = spendMemory(problem, held, floorBytes);
  for (const [node, bytes] of arenaBytes.entries()) {
    const { name, budgetBytes } = nodes[node] as NodeFacts;
    if (budgetBytes < floorBytes && (node === 0 || held.some((row) => row[node]))) {
      throw belowMinimum(name, budgetBytes, floorBytes, budgetFlag(node));
    }
    if (bytes > budgetBytes) {
      const sizes = `${formatBytes(bytes)} on ${name}, which can give ${formatBytes(budgetBytes)}`;
      throw new TitanError("over_budget", `--capacity ${capacity} needs ${sizes}`, { hint: "Lower --capacity." });
    }
  }
  return {
    nodes: nodes.map(({ name }, node) => ({ name, arenaBytes: arenaBytes[node] ?? 0 })),
    layers: layout.layers.map(({ index }, at) =>
      whole[at] ? { kind: "whole", index } : { kind: "sharded", index, owners: owners[at] ?? [] },
    ),
  };
}
