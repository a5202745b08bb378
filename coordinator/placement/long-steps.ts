// Where experts stream, each step of a prompt reads them all again. So steps get as long as the nodes' memory allows,
// with working memory that the slot caches lend.
import { sum } from "../../core/statistics.js";
import { MiB } from "../../core/units.js";
import { layersIn, type ModelLayout } from "../../models/layout.js";
import type { Loan } from "../../native/engine.js";
import { MAX_MESSAGE_BYTES } from "../../proto/channel.js";
import { USUAL_CHUNK } from "./admission.js";
import { layerBytes, type NodeFacts } from "./facts.js";
import { expertsOf, type Placement, streams, wholeBytes } from "./placement.js";

/** A longer step would save little, and nothing else runs until it has ended. */
export const MAX_STEP_TOKENS = 8192;
/** The engine reserves memory for a multiple of this. */
export const STEP_GRAIN = 256;
/** A cache lends whole banks. It keeps one of each size of expert: an eighth of the slots at most, but 32 at least. */
const LENT_SHARE = 0.87;
const KEPT_SLOTS = 32;
/** As in native/engine/cluster/frame.cpp: a frame's copies of each row, and what it may take without a loan. */
const FRAME = { rowCopies: 5, freeBytes: 64 * MiB };

export interface LongStepRequest {
  layout: ModelLayout;
  placement: Placement & { facts: NodeFacts[] };
  /** The step that needs no loan, and the longest that is of any use, with an engine's working memory for each. */
  reserved: { tokens: number; workingBytes: number };
  longest: { tokens: number; workingBytes: number };
  /** What the coordinator's machine has left at its predicted peak. */
  freeBytes: number;
  /** Whether the coordinator computes on a GPU, and so keeps a copy of the workers' results on the host. */
  onGpu: boolean;
}

export interface LongSteps {
  chunkTokens: number;
  loan: Loan;
  /** What the coordinator's cache cannot lend, and so adds to its peak. */
  unlentBytes: number;
}

function lendableBytes({ layout, placement }: LongStepRequest, node: number): number {
  // A worker's stage that fits has no cache.
  if (node > 0 && placement.stages && !streams(layout, placement, node)) return 0;
  const arenaBytes = placement.nodes[node]?.arenaBytes ?? 0;
  const keptBytes = KEPT_SLOTS * sum([...new Set(layout.layers.map(({ bytesPerExpert }) => bytesPerExpert))]);
  return Math.max(0, Math.min(LENT_SHARE * arenaBytes, arenaBytes - keptBytes));
}

/** What a node can give to a long step: part of its cache, and the rest of its budget. */
function roomBytes(request: LongStepRequest, node: number): number {
  const { layout, placement, freeBytes } = request;
  const leftBytes = (placement.facts[node]?.budgetBytes ?? 0) - (placement.nodes[node]?.arenaBytes ?? 0);
  const spareBytes = node > 0 ? leftBytes : Math.min(freeBytes, leftBytes - wholeBytes(layout, placement));
  return lendableBytes(request, node) + Math.max(0, spareBytes);
}

/** The rows that a worker needs for each token of a frame: the token's own, and a result for each of its experts there. */
function frameRows({ layout, placement }: LongStepRequest, node: number): number {
  const results = expertsOf(placement, node).map(({ index, experts }) => {
    const { expertsUsed = 0, expertCount = 1 } = layout.layers.find((layer) => layer.index === index) ?? {};
    return (expertsUsed * experts.length) / expertCount;
  });
  return FRAME.rowCopies + Math.ceil(Math.max(0, ...results));
}

/** The longest step that every node has room for, and what it borrows. Undefined if none is longer than `reserved`. */
export function planLongSteps(request: LongStepRequest): LongSteps | undefined {
  const { layout, placement, reserved, longest, onGpu } = request;
  if (longest.tokens <= reserved.tokens) return undefined;
  const rowBytes = 4 * layout.width;
  const workers = [...placement.nodes.keys()].filter((node) => node > 0 && expertsOf(placement, node).length > 0);
  const isSharded = !placement.stages && workers.length > 0;
  const copiedRows = isSharded && onGpu ? Math.max(...layout.layers.map(({ expertsUsed }) => expertsUsed)) : 0;
  // Working memory is convex in a step's length, so this line lies above it.
  const slope = (longest.workingBytes - reserved.workingBytes) / (longest.tokens - reserved.tokens);
  const bytesPerToken = Math.ceil(Math.max(rowBytes, slope) + copiedRows * rowBytes);

  const engines = placement.stages?.map(({ node }) => node) ?? [0];
  const limits = engines.map((node) => reserved.tokens + roomBytes(request, node) / bytesPerToken);
  for (const node of isSharded ? workers.filter((one) => streams(layout, placement, one)) : []) {
    limits.push((FRAME.freeBytes + roomBytes(request, node)) / (frameRows(request, node) * rowBytes));
  }
  // A step's rows travel as one message, in 16 bits. Between stages, some architectures pass on four for each token.
  if (workers.length > 0) limits.push((MAX_MESSAGE_BYTES - MiB) / (((isSharded ? 1 : 4) * rowBytes) / 2));
  const chunkTokens = Math.min(longest.tokens, STEP_GRAIN * Math.floor(Math.min(...limits) / STEP_GRAIN));
  if (chunkTokens <= reserved.tokens) return undefined;
  const unlentBytes = Math.max(0, (chunkTokens - reserved.tokens) * bytesPerToken - lendableBytes(request, 0));
  return { chunkTokens, loan: { fromTokens: reserved.tokens, bytesPerToken }, unlentBytes: Math.ceil(unlentBytes) };
}

/** What a micro-batch costs one stage. */
export interface StageLoad extends Pick<NodeFacts, "machine" | "machineShare"> {
  /** Reading the experts that it lacks, which it does for each micro-batch. */
  readMs: number;
  /** Computing one token, and sending it on. */
  tokenMs: number;
  wireMs: number;
}

export function stageLoads(layout: ModelLayout, placement: LongStepRequest["placement"]): StageLoad[] {
  return (placement.stages ?? []).map((stage) => {
    const facts = placement.facts[stage.node] as NodeFacts;
    const layers = layersIn(layout, stage);
    const absentBytes = streams(layout, placement, stage.node)
      ? sum(layers.map(layerBytes)) - (placement.nodes[stage.node]?.arenaBytes ?? 0)
      : 0;
    const appliedBytes =
      sum(layers.map(({ expertsUsed, bytesPerExpert }) => expertsUsed * bytesPerExpert)) +
      sum(layout.blockDenseBytes.slice(stage.first, stage.end));
    return {
      machine: facts.machine,
      machineShare: facts.machineShare,
      readMs: (1000 * absentBytes) / facts.diskBytesPerSec,
      tokenMs: (1000 * appliedBytes) / facts.prefillBytesPerSec,
      wireMs: stage.node > 0 ? (1000 * 2 * layout.width) / facts.linkBytesPerSec : 0,
    };
  });
}

/** Stages of one machine share its disk and its cores. Reads and compute overlap only in part. */
function stepMs(stages: StageLoad[], tokens: number, batches: number): number {
  const size = tokens / batches;
  const busyMs = (some: StageLoad[]): number =>
    Math.hypot(
      sum(some.map(({ readMs }) => readMs)),
      size * sum(some.map(({ tokenMs, machineShare }) => tokenMs * (some.length > 1 ? machineShare : 1))),
    );
  const ownMs = stages.map((stage) => busyMs([stage]));
  const machineMs = stages.map(({ machine }) => busyMs(stages.filter((other) => other.machine === machine)));
  const wireMs = stages.map((stage) => size * stage.wireMs);
  return sum([...ownMs, ...wireMs]) + (batches - 1) * Math.max(...ownMs, ...machineMs, ...wireMs);
}

/** Reading the experts again must save this share of a step's time: the costs are estimates, and the disk has other work. */
const LEAST_GAIN = 0.15;

/** The size of a step's micro-batches on stages that stream. Small ones overlap better, and each reads the experts. */
export function streamingBatchTokens(stages: StageLoad[], tokens: number, maxTokens: number): number {
  let best = Math.ceil(tokens / maxTokens);
  for (let batches = best + 1; batches <= Math.ceil(tokens / USUAL_CHUNK); batches++) {
    if (stepMs(stages, tokens, batches) < (1 - LEAST_GAIN) * stepMs(stages, tokens, best)) best = batches;
  }
  return best === 1 ? maxTokens : Math.ceil(tokens / best);
}
