import { TitanError } from "../../core/errors.js";
import { sum } from "../../core/statistics.js";
import { formatBytes } from "../../core/units.js";
import type { ExpertLayer } from "../../models/layout.js";
import { layerBytes, type NodeFacts, type Problem } from "./facts.js";
import { type Fractions, type Owners, type Placement, shareBytes } from "./placement.js";

/** The smallest slot cache for these layers: one layer's k experts, and at least one slot of every size class. */
export function minimumArenaBytes(layers: ExpertLayer[]): number {
  const sizeClass = (layer: ExpertLayer): string => layer.parts.map((p) => [p.type, p.columns, p.rows]).join(" ");
  const classes = new Map(layers.map((layer) => [sizeClass(layer), layer.bytesPerExpert]));
  const oneOfEach = sum([...classes.values()]);
  return Math.max(oneOfEach, ...layers.map((layer) => layer.expertsUsed * layer.bytesPerExpert));
}

/** How the nodes' memory is spent. */
export interface Memory {
  /** For each layer, whether it stays whole on the coordinator. */
  whole: boolean[];
  /** For each node. */
  arenaBytes: number[];
}

/**
 * Spends the budgets on `held`, the fractions with replicas included. The coordinator's own layers stay whole only if
 * they fit beside its part of the others; otherwise one cache for all of them hits more often.
 */
export function spendMemory(
  { layout, nodes, capacity }: Problem,
  held: Fractions,
  floorBytes = minimumArenaBytes(layout.layers),
): Memory {
  const { layers } = layout;
  if (capacity !== undefined) {
    const slotBytes = layers.map((layer) => Math.min(capacity, layer.expertCount) * layer.bytesPerExpert);
    const arenaBytes = nodes.map((_, node) => sum(slotBytes.filter((_, at) => node === 0 || held[at]?.[node])));
    return { whole: layers.map(() => false), arenaBytes };
  }
  const budgetBytes = nodes[0]?.budgetBytes ?? 0;
  const alone = held.map((row) => row.every((fraction, node) => node === 0 || fraction === 0));
  const aloneBytes = sum(layers.filter((_, at) => alone[at]).map(layerBytes));
  const neededBytes = alone.every(Boolean)
    ? aloneBytes
    : Math.max(shareBytes(layout, held, 0), aloneBytes + floorBytes);
  const keepsWhole = neededBytes <= budgetBytes;
  const wholeBytes = keepsWhole ? aloneBytes : 0;
  const shardedBytes = sum(layers.map(layerBytes)) - wholeBytes;
  const arenaBytes = nodes.map((facts, node) => {
    // The coordinator's spare budget serves failover, when any expert may fall to it.
    const usefulBytes = node === 0 ? shardedBytes : shareBytes(layout, held, node);
    const roomBytes = facts.budgetBytes - (node === 0 ? wholeBytes : 0);
    return usefulBytes === 0 ? 0 : Math.min(roomBytes, Math.max(usefulBytes, floorBytes));
  });
  return { whole: alone.map((own) => own && keepsWhole), arenaBytes };
}

export function belowMinimum(name: string, budgetBytes: number, floorBytes: number, flag: string): TitanError {
  const minimum = formatBytes(floorBytes, "up");
  const message = `the expert budget of ${name}, ${formatBytes(budgetBytes)}, is below this model's minimum of ${minimum}`;
  return new TitanError("over_budget", `${message} (the experts that one token uses in one layer)`, {
    hint: `Give it at least ${minimum} with ${flag} or memory: in the cluster file, or choose a smaller model.`,
  });
}

export const budgetFlag = (node: number): string => (node === 0 ? "--memory" : "--worker-memory");

function heldFractions(owners: Owners, nodeCount: number): Fractions {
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
  const held = heldFractions(owners, nodes.length);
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
