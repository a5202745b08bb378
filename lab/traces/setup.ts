import type { PlannedKind } from "../../coordinator/placement/candidates.js";
import { ASSUMED_RATES, layerBytes, type NodeFacts, type WireMode } from "../../coordinator/placement/facts.js";
import type { Placement } from "../../coordinator/placement/placement.js";
import { planPlacement } from "../../coordinator/placement/plan-placement.js";
import { TitanError } from "../../core/errors.js";
import { sum } from "../../core/statistics.js";
import { type Budget, budgetBytes } from "../../core/units.js";
import { ggmlType } from "../../models/gguf/ggml-types.js";
import type { ModelLayout } from "../../models/layout.js";
import { PRESET_EXPERT_BYTES } from "./speeds.js";
import type { Trace } from "./trace.js";

const USUAL_WIDTH = 2048;

/** A node's cache: so many slots for each layer, or one arena. With neither, the cluster file decides. */
export interface CacheSize {
  capacity?: number | undefined;
  memory?: Budget | undefined;
}

/** The machines of a replay, and who computes what. */
export interface Setup {
  placement: Placement;
  /** For each node. */
  facts: NodeFacts[];
  /** Whether the facts' compute and disk are those of real or described machines, and so replace the presets. */
  hasRates: boolean;
  /** Whether a node that has room for its whole share starts with it, as it does in a running cluster. */
  filled: boolean;
}

/** All that a trace says of its model. Layers are numbered from 0, and an expert is so many plain bytes. */
export function layoutOfTrace({ layers: count, experts, k, sizes, model, source }: Trace): ModelLayout {
  const type = ggmlType("i8").id;
  const layers = Array.from({ length: count }, (_, index) => {
    const { bytes = PRESET_EXPERT_BYTES, sizeClass = 0 } = sizes?.[index] ?? {};
    const part = { name: "", type, file: 0, offset: 0 };
    // The empty part keeps apart the classes that happen to be of one size.
    const parts = [
      { ...part, columns: bytes, rows: 1, bytes },
      { ...part, columns: 0, rows: sizeClass, bytes: 0 },
    ];
    return { index, expertCount: experts, expertsUsed: k, parts, bytesPerExpert: bytes };
  });
  return {
    name: model?.name ?? source,
    architecture: "",
    files: [],
    blockCount: count,
    width: model?.width ?? USUAL_WIDTH,
    contextLength: 0,
    denseBytes: 0,
    blockDenseBytes: layers.map(() => 0),
    inputOnlyBytes: 0,
    outputBytes: 0,
    kvBytesPerToken: 0,
    expertBytes: sum(layers.map(layerBytes)),
    layers,
  };
}

export function bytesOf(layout: ModelLayout, { memory }: CacheSize): number {
  if (memory?.kind === "auto") {
    throw new TitanError("invalid_input", "--memory auto means nothing without --cluster", {
      hint: "Give a size such as 4GB, or a share such as 25%.",
    });
  }
  return memory ? budgetBytes(memory, layout.expertBytes, 0) : layout.expertBytes;
}

function likeNode(name: string, bytes: number): NodeFacts {
  const own = { name, key: name, machine: name, machineShare: 1, cpuThreads: 0 };
  return { ...ASSUMED_RATES, ...own, source: "assumed", budgetBytes: bytes, roomBytes: bytes, storeBytes: Infinity };
}

/** One cache that every layer goes through, however large it is. */
export function oneMachine(layout: ModelLayout, size: CacheSize): Setup {
  const facts = likeNode("coordinator", bytesOf(layout, size));
  const layers = layout.layers.map(({ index, expertCount }) => {
    return { kind: "sharded" as const, index, owners: Array.from({ length: expertCount }, () => [0]) };
  });
  const nodes = [{ name: facts.name, arenaBytes: facts.budgetBytes }];
  return { placement: { kind: "local", reason: "", nodes, layers }, facts: [facts], hasRates: false, filled: false };
}

/** Each node's layers are in step with its memory. The coordinator's come last. */
function evenStages({ layers }: ModelLayout, facts: NodeFacts[]): Placement {
  const order = [...facts.keys()].map((at) => (at + 1) % facts.length);
  const budgets = order.map((node) => facts[node]?.budgetBytes ?? 0);
  const edge = (count: number): number => Math.round((layers.length * sum(budgets.slice(0, count))) / sum(budgets));
  const stages = order.map((node, at) => ({ node, first: edge(at), end: edge(at + 1) }));
  return {
    kind: "stages",
    reason: "",
    stages,
    nodes: facts.map(({ name, budgetBytes }) => ({ name, arenaBytes: budgetBytes })),
    layers: layers.map(({ index, expertCount }) => {
      const host = stages.find(({ end }) => index < end)?.node ?? 0;
      return { kind: "sharded", index, owners: Array.from({ length: expertCount }, () => [host]) };
    }),
  };
}

/** The coordinator and `workers` more machines like it, on gigabit Ethernet, with shares in step with their memory. */
export function likeMachines(
  layout: ModelLayout,
  size: CacheSize,
  options: { workers: number; kind: PlannedKind | "stages"; wire: WireMode; workerMemory?: Budget | undefined },
): Setup {
  const { workers, kind, wire, workerMemory } = options;
  const workerBytes = bytesOf(layout, workerMemory ? { memory: workerMemory } : size);
  const others = Array.from({ length: workers }, (_, at) => likeNode(`worker-${at + 1}`, workerBytes));
  const facts = [likeNode("coordinator", bytesOf(layout, size)), ...others];
  if (kind === "stages" && workers > 0)
    return { placement: evenStages(layout, facts), facts, hasRates: false, filled: true };
  const asked = {
    placement: workers > 0 && kind !== "stages" ? kind : "local",
    localWorkers: true,
    capacity: size.capacity,
    wire,
  };
  return { placement: planPlacement(layout, facts, asked), facts, hasRates: false, filled: true };
}
