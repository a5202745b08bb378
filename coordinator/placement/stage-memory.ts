import { sum } from "../../core/statistics.js";
import { isDense, layersIn, type ModelLayout } from "../../models/layout.js";
import { minimumArenaBytes } from "./arenas.js";
import { layerBytes, type NodeFacts, type OwnRoom, type Problem } from "./facts.js";
import { DEFAULT_CONTEXT_TOKENS, type KvPart, kvBytesOf, kvPartOf, workerKvBytes } from "./kv-cache.js";
import type { Stage } from "./placement.js";

export interface StageProblem extends Problem {
  /** The KV cache's length, for all sequences together. */
  contextTokens: number;
}

/** The weights of a range of blocks. */
export interface StageSize extends KvPart {
  denseBytes: number;
  expertBytes: number;
  /** The experts that one token uses, and those that `--capacity` has slots for. */
  usedBytes: number;
  slotBytes: number;
}

export type Sizer = (first: number, end: number) => StageSize;

export function sizer({ layout, capacity = Number.POSITIVE_INFINITY }: Problem): Sizer {
  const upTo = Array.from({ length: layout.blockCount + 1 }, (_, end) => {
    const layers = layout.layers.filter(({ index }) => index < end);
    return {
      dense: sum(layout.blockDenseBytes.slice(0, end)),
      experts: sum(layers.map(layerBytes)),
      used: sum(layers.map((layer) => layer.expertsUsed * layer.bytesPerExpert)),
      slots: sum(layers.map((layer) => Math.min(capacity, layer.expertCount) * layer.bytesPerExpert)),
    };
  });
  return (first, end) => {
    const between = (key: keyof (typeof upTo)[0]): number => (upTo[end]?.[key] ?? 0) - (upTo[first]?.[key] ?? 0);
    return {
      ...kvPartOf(layout, { first, end }),
      denseBytes: between("dense"),
      expertBytes: between("experts"),
      usedBytes: between("used"),
      slotBytes: between("slots"),
    };
  };
}

/** What a worker's stage takes beside its experts. */
export function stageOverheadBytes({ layout, contextTokens }: StageProblem, size: StageSize): number {
  return Math.ceil(size.denseBytes + workerKvBytes(layout, contextTokens, size));
}

/** The dense weights and KV cache of some blocks, or else of all. In a dense model, the budgets are for these. */
export function blocksBytes(layout: ModelLayout, contextTokens: number, size?: StageSize): number {
  return (size?.denseBytes ?? sum(layout.blockDenseBytes)) + kvBytesOf(layout, contextTokens, size);
}

export function ownRoomOf({ layout, nodes, contextTokens }: StageProblem): OwnRoom {
  const { ownRoom, budgetBytes } = nodes[0] as NodeFacts;
  return ownRoom ?? { bytes: budgetBytes + blocksBytes(layout, contextTokens), isAuto: false };
}

/**
 * The coordinator's memory for its own stage's experts. It keeps room to take over all other stages, but for that it
 * gives up no more than half of what is free, unless it takes more to go on with even a small context.
 */
function ownLimitBytes(problem: StageProblem, size: StageSize, floorBytes: number): number {
  const { layout, nodes, contextTokens } = problem;
  const [{ bytes, isAuto }, { budgetBytes }] = [ownRoomOf(problem), nodes[0] as NodeFacts];
  const freeBytes = bytes - blocksBytes(layout, contextTokens, size);
  if (!isAuto) return Math.min(budgetBytes, Math.ceil(freeBytes));
  const others = (tokens: number): number => blocksBytes(layout, tokens) - blocksBytes(layout, tokens, size);
  const leastBytes = others(Math.min(contextTokens, DEFAULT_CONTEXT_TOKENS));
  const mostBytes = Math.max(freeBytes / 2, leastBytes + floorBytes <= freeBytes ? leastBytes : 0);
  return others(contextTokens) <= mostBytes && freeBytes >= 0 ? budgetBytes : Math.floor(freeBytes - mostBytes);
}

/** A node's memory for a stage's experts, or undefined if it cannot take that stage. */
export type StageBudget = (node: number, size: StageSize) => number | undefined;

export function stageBudget(problem: StageProblem): StageBudget {
  const floorBytes = minimumArenaBytes(problem.layout.layers);
  return (node, size) => {
    const { budgetBytes, roomBytes, storeBytes } = problem.nodes[node] as NodeFacts;
    const dense = isDense(problem.layout);
    const worthwhile = dense ? size.blocks > 0 : size.expertBytes > 0;
    if (node > 0 && (!worthwhile || size.denseBytes + size.expertBytes > storeBytes)) return undefined;
    if (dense) {
      const bytes =
        node === 0 ? blocksBytes(problem.layout, problem.contextTokens, size) : stageOverheadBytes(problem, size);
      return Math.floor(bytes) <= budgetBytes ? 0 : undefined;
    }
    const limitBytes =
      node === 0
        ? ownLimitBytes(problem, size, floorBytes)
        : Math.min(budgetBytes, roomBytes - stageOverheadBytes(problem, size));
    if (size.slotBytes <= limitBytes) return size.slotBytes;
    return problem.capacity === undefined && limitBytes >= floorBytes ? limitBytes : undefined;
  };
}

/** A stage as a model of its own. Only the coordinator's has the head. */
export function stageLayout(layout: ModelLayout, { node, first, end }: Stage): ModelLayout {
  const layers = layersIn(layout, { first, end });
  const blockDenseBytes = layout.blockDenseBytes.slice(first, end);
  const outputBytes = node === 0 ? layout.outputBytes : 0;
  return {
    ...layout,
    layers,
    blockCount: end - first,
    blockDenseBytes,
    denseBytes: sum(blockDenseBytes) + outputBytes,
    inputOnlyBytes: 0,
    outputBytes,
    expertBytes: sum(layers.map(layerBytes)),
    kvBytesPerToken: (layout.kvBytesPerToken * (end - first)) / layout.blockCount,
  };
}
