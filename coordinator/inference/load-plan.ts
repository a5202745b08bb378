import { sum } from "../../core/statistics.js";
import type { ModelLayout } from "../../models/layout.js";
import { ModelOutline } from "../../models/outline.js";
import { addon, type Device } from "../../native/addon.js";
import type { ContextOptions, MemoryUse, Probe, ShardedLayer } from "../../native/engine.js";
import type { RoutingOptions } from "../../native/routing.js";
import type { Cuts } from "../../native/stage.js";
import { defaultThreads } from "../../native/threads.js";
import type { Cluster } from "../cluster/connect.js";
import { layerBytes } from "../placement/facts.js";
import { contextTokensOf, type PlacedModel, placeModel } from "../placement/place-model.js";
import { expertsOf, type Stage } from "../placement/placement.js";
import { type Admission, admit, chunkChoices, machineBytes, USUAL_CHUNK, workingBytes } from "./admission.js";
import { type Environment, REAL_ENVIRONMENT } from "./environment.js";
import { shardedLayer, workersHoldExperts } from "./model-file.js";
import { isAutoBudget, type LoadOptions } from "./options.js";
import { placedForRouting, routingOptions } from "./routing.js";
import { MAX_DRAFTED } from "./speculation/depth.js";
import { planSpeculation, type SpeculationPlan } from "./speculation/plan.js";
import { stageCuts } from "./stages/cuts.js";

export { DEFAULT_CONTEXT_TOKENS } from "../placement/place-model.js";

/** The micro-batches of one step on stages. The pipeline drains between steps, so more of them keep it fuller. */
const BATCHES_PER_STEP = 16;

export interface StagePlan {
  /** The coordinator's is last. */
  ranges: Stage[];
  outline: ModelOutline;
  splitsSequences: boolean;
  /** Whether micro-batches keep their full size: for llama.cpp's own bits, or since each one reads from disk. */
  fixedBatches: boolean;
}

/** Everything that is decided before any weight is read. */
export interface LoadPlan {
  environment: Environment;
  layout: ModelLayout;
  options: LoadOptions;
  cluster: Cluster;
  device: Device;
  /** Absent under `stock`. */
  placement: PlacedModel | undefined;
  /** Absent unless a worker runs a stage. */
  stages: StagePlan | undefined;
  /** The layers that go through the coordinator's dispatcher. */
  shardedLayers: ShardedLayer[];
  routing: RoutingOptions;
  /** Absent where decoding is plain. */
  speculation: SpeculationPlan | undefined;
  /** The limits of a step, and the engine's: a micro-batch on stages, and with outputs for drafted tokens. */
  context: ContextOptions;
  engineContext: ContextOptions;
  admission: Admission;
}

function contextOf(layout: ModelLayout, options: LoadOptions, chunk: number): ContextOptions {
  const { sequences = 1 } = options;
  const ctx = contextTokensOf(layout, options.ctx);
  const chunkTokens = Math.max(sequences, Math.min(chunk, ctx));
  const maxOutputs = Math.max(sequences, Math.min(options.maxOutputs ?? 1, chunkTokens));
  return { contextTokens: ctx, chunkTokens, maxOutputs, sequences, threads: options.threads ?? defaultThreads() };
}

/** Drafted tokens need outputs too. */
function withDrafts(context: ContextOptions): ContextOptions {
  const { maxOutputs, sequences, chunkTokens } = context;
  return { ...context, maxOutputs: Math.max(maxOutputs, Math.min(sequences + MAX_DRAFTED, chunkTokens)) };
}

function shardedLayersOf(layout: ModelLayout, placement: PlacedModel): ShardedLayer[] {
  const own = new Map(expertsOf(placement, 0).map(({ index, experts }) => [index, experts]));
  const first = placement.stages?.at(-1)?.first ?? 0;
  return layout.layers
    .filter(({ index }, at) => index >= first && placement.layers[at]?.kind === "sharded")
    .map((layer) => shardedLayer(layer, own.get(layer.index) ?? []));
}

/** Whether any node must read experts again for each chunk. */
function streams(layout: ModelLayout, placement: PlacedModel): boolean {
  const bytesOf = new Map(layout.layers.map((layer) => [layer.index, layer.bytesPerExpert]));
  return placement.nodes.some(({ arenaBytes }, node) => {
    const share = expertsOf(placement, node).map(({ index, experts }) => experts.length * (bytesOf.get(index) ?? 0));
    return sum(share) > arenaBytes;
  });
}

/** llama.cpp takes long to size a vast context, so one that plainly cannot fit is judged by the header's estimate. */
async function predictMemory(
  layout: ModelLayout,
  probe: Probe,
  context: ContextOptions,
  freeBytes: number,
): Promise<MemoryUse> {
  const kvBytes = context.contextTokens * layout.kvBytesPerToken;
  return kvBytes > 2 * freeBytes
    ? { denseBytes: layout.denseBytes, kvBytes, activationBytes: 0 }
    : probe.predictMemory(context);
}

export async function planLoad(
  layout: ModelLayout,
  options: LoadOptions,
  cluster: Cluster,
  probe: Probe,
): Promise<LoadPlan> {
  const routing = await routingOptions(layout, options);
  const device = addon().describeDevice(options.backend ?? "auto");
  const speculation = await planSpeculation(options, probe, contextOf(layout, options, USUAL_CHUNK));
  const engineContextOf = (chunk: number): ContextOptions => {
    const context = contextOf(layout, options, chunk);
    return speculation ? withDrafts(context) : context;
  };
  const draftBytes = speculation?.draft?.bytes ?? 0;
  const freeBytes = machineBytes(device);
  const usual = engineContextOf(options.chunk ?? USUAL_CHUNK);
  const use = await predictMemory(layout, probe, usual, freeBytes);
  const reservedBytes =
    draftBytes +
    use.denseBytes +
    use.kvBytes +
    workingBytes(layout, use, usual.chunkTokens, cluster.workers.length > 0);

  let foundCuts: Promise<Cuts> | undefined;
  const cuts = (): Promise<Cuts> => {
    foundCuts ??= stageCuts(layout);
    return foundCuts;
  };
  // Only the coordinator's own routers can be watched or biased.
  const mayCut = routing.bias === 0 && routing.recordedGuesses === 0 && options.stages !== false;
  const placement = options.stock
    ? undefined
    : placedForRouting(
        layout,
        await placeModel(layout, cluster, { ...options, reservedBytes, cuts, stages: mayCut }),
        options,
      );
  const shardedLayers = placement ? shardedLayersOf(layout, placement) : [];
  const wholeBytes = sum(layout.layers.filter((_, at) => placement?.layers[at]?.kind === "whole").map(layerBytes));

  // The size of a chunk changes low bits, so the exact wire keeps to llama.cpp's.
  const exact = options.wire === "exact";
  const streaming = placement !== undefined && streams(layout, placement);
  const longestTokens = options.promptTokens ?? usual.contextTokens;
  const admission = await admit({
    layout,
    contextTokens: usual.contextTokens,
    chunks: options.chunk ? [options.chunk] : chunkChoices(layout, longestTokens, streaming && !exact),
    // Stock llama.cpp maps its experts, and the system drops them at will.
    expertBytes: wholeBytes + (shardedLayers.length > 0 ? (placement?.nodes[0]?.arenaBytes ?? 0) : 0),
    draftBytes,
    machineBytes: freeBytes,
    hasWorkers: workersHoldExperts(placement),
    hasOwnMemory: device.hasOwnMemory,
    budgeted: !exact && !isAutoBudget(options),
    predict: async (chunk) =>
      chunk === USUAL_CHUNK ? use : predictMemory(layout, probe, engineContextOf(chunk), freeBytes),
  });

  const context = contextOf(layout, options, admission.chunkTokens);
  const engineContext = engineContextOf(admission.chunkTokens);
  const plan = {
    environment: REAL_ENVIRONMENT,
    layout,
    options,
    cluster,
    device,
    placement,
    shardedLayers,
    routing,
    speculation,
    engineContext,
    admission,
  };
  const ranges = placement?.stages ?? [];
  if (ranges.length < 2) return { ...plan, stages: undefined, context };
  const [outline, { splitsSequences }] = await Promise.all([ModelOutline.read(layout), cuts()]);
  return {
    ...plan,
    stages: { ranges, outline, splitsSequences, fixedBatches: exact || streaming },
    context: { ...context, chunkTokens: BATCHES_PER_STEP * context.chunkTokens },
  };
}
