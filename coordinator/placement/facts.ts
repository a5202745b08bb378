import type { ExpertLayer, ModelLayout } from "../../models/layout.js";

/** How fast a node is. Its link is the one to the coordinator. */
export interface Rates {
  /** Bytes of weights a second in decode, which memory bounds. */
  computeBytesPerSec: number;
  /** Bytes of weights x rows a second in prefill. */
  prefillBytesPerSec: number;
  diskBytesPerSec: number;
  linkBytesPerSec: number;
  roundTripMs: number;
}

/** Why one worker's rows reach another only through the coordinator, and the remedy. */
export interface Detour {
  reason: string;
  hint: string;
}

export type HopFacts = Pick<Rates, "linkBytesPerSec" | "roundTripMs"> | Detour;

/** The coordinator's memory for blocks: its own, and those that it takes over. */
export interface OwnRoom {
  bytes: number;
  /** Whether Titan chose the budget. Then experts may also have what other nodes' blocks leave free here. */
  isAuto: boolean;
}

/** All that the planner knows of a node. In a list of them, the coordinator is first. */
export interface NodeFacts extends Rates {
  name: string;
  /** Where its rates come from. */
  source: "measured" | "described" | "assumed";
  /** Outlives a change of name, address or order, so that the node keeps its experts. */
  key: string;
  /** Memory for experts. With a fixed capacity, the most that it can give. */
  budgetBytes: number;
  /** What a worker's stage may take in all: experts, dense weights and KV cache. */
  roomBytes: number;
  /** The same for the coordinator. Without it, there is room for all blocks beside the budget. */
  ownRoom?: OwnRoom | undefined;
  /** The bytes of experts that its store can take. */
  storeBytes: number;
  /** Nodes with the same value share cores, memory and disk. */
  machine: string;
  /** The part of its machine's compute that it takes while it works, up to 1. */
  machineShare: number;
  /** 0 if it computes on a GPU. */
  cpuThreads: number;
  /** What was measured from this worker to others, by their keys. */
  hops?: Record<string, HopFacts> | undefined;
}

export const WIRE_MODES = ["exact", "fast"] as const;
export type WireMode = (typeof WIRE_MODES)[number];

/** What stays the same while placements are compared. */
export interface Problem {
  layout: ModelLayout;
  nodes: NodeFacts[];
  wire: WireMode;
  /** Slots a layer on every node, in place of the budgets. */
  capacity?: number | undefined;
  /** Predictions are for prompts of this length, and for this many conversations at once. */
  promptTokens?: number | undefined;
  sequences?: number | undefined;
  hasDraftHead?: boolean | undefined;
  /** The most rows of a prefill step. */
  batchRows?: number | undefined;
}

export const DEFAULT_PROMPT_TOKENS = 256;

/** An assumption: how many rows prefill computes in the time that decode needs for one. */
export const PREFILL_GAIN = 8;

/** For what is neither measured nor described: an entry-level Mac on gigabit Ethernet. */
export const ASSUMED_RATES: Rates = {
  computeBytesPerSec: 50e9,
  prefillBytesPerSec: 50e9 * PREFILL_GAIN,
  diskBytesPerSec: 3e9,
  linkBytesPerSec: 0.945e9 / 8,
  roundTripMs: 0.8,
};

export const layerBytes = (layer: ExpertLayer): number => layer.expertCount * layer.bytesPerExpert;

export const inKeyOrder = (a: string, b: string): number => a.localeCompare(b, "en", { numeric: true });
