import { TitanError, toTitanError } from "../../core/errors.js";
import { log } from "../../core/log.js";
import { addon, type Device } from "../../native/addon.js";
import type { ContextOptions, MemoryUse, Probe, ShardedLayer } from "../../native/engine.js";
import { defaultThreads } from "../../native/threads.js";
import type { Cluster } from "../cluster/connect.js";
import type { ModelLayout } from "../models/layout.js";
import { layerBytes, sum } from "../placement/facts.js";
import { type PlacedModel, placeModel } from "../placement/place-model.js";
import { expertsOf } from "../placement/placement.js";
import { type Admission, admit, chunkChoices, machineBytes, USUAL_CHUNK, workingBytes } from "./admission.js";
import { LoadedModel } from "./loaded-model.js";
import { shardedLayer, withProbe } from "./model-file.js";
import type { LoadOptions } from "./options.js";
import { reachWorkers } from "./workers.js";

export const DEFAULT_CONTEXT_TOKENS = 4096;

/** Everything that is decided before any weight is read. */
export interface LoadPlan {
  layout: ModelLayout;
  options: LoadOptions;
  cluster: Cluster;
  device: Device;
  /** Absent under `stock`. */
  placement: PlacedModel | undefined;
  shardedLayers: ShardedLayer[];
  context: ContextOptions;
  admission: Admission;
}

function contextOf(layout: ModelLayout, options: LoadOptions, chunk: number): ContextOptions {
  const { ctx = Math.min(DEFAULT_CONTEXT_TOKENS, layout.contextLength), sequences = 1 } = options;
  const chunkTokens = Math.max(sequences, Math.min(chunk, ctx));
  const maxOutputs = Math.max(sequences, Math.min(options.maxOutputs ?? 1, chunkTokens));
  return { contextTokens: ctx, chunkTokens, maxOutputs, sequences, threads: options.threads ?? defaultThreads() };
}

function shardedLayersOf(layout: ModelLayout, placement: PlacedModel): ShardedLayer[] {
  const own = new Map(expertsOf(placement, 0).map(({ index, experts }) => [index, experts]));
  return layout.layers
    .filter((_, at) => placement.layers[at]?.kind === "sharded")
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

async function planLoad(layout: ModelLayout, options: LoadOptions, cluster: Cluster, probe: Probe): Promise<LoadPlan> {
  const device = addon().describeDevice(options.backend ?? "auto");
  const usual = contextOf(layout, options, options.chunk ?? USUAL_CHUNK);
  const freeBytes = machineBytes(device);
  // llama.cpp takes long to size a vast context, so one that plainly cannot fit is judged by the header's estimate.
  const estimate = {
    denseBytes: layout.denseBytes,
    kvBytes: usual.contextTokens * layout.kvBytesPerToken,
    activationBytes: 0,
  };
  const predict = async (context: ContextOptions): Promise<MemoryUse> =>
    estimate.kvBytes > 2 * freeBytes ? estimate : probe.predictMemory(context);
  const use = await predict(usual);
  const reservedBytes = use.denseBytes + use.kvBytes + workingBytes(layout, use, usual.chunkTokens);
  const placement = options.stock ? undefined : await placeModel(layout, cluster, { ...options, reservedBytes });
  const shardedLayers = placement ? shardedLayersOf(layout, placement) : [];
  const wholeBytes = sum(layout.layers.filter((_, at) => placement?.layers[at]?.kind === "whole").map(layerBytes));
  // The size of a chunk changes low bits, so the exact wire keeps to llama.cpp's.
  const mayGrow = placement !== undefined && options.wire !== "exact" && streams(layout, placement);
  const longestTokens = options.promptTokens ?? usual.contextTokens;
  const admission = await admit({
    layout,
    contextTokens: usual.contextTokens,
    chunks: options.chunk ? [options.chunk] : chunkChoices(layout, longestTokens, mayGrow),
    // Stock llama.cpp maps its experts, and the system drops them at will.
    expertBytes: wholeBytes + (shardedLayers.length > 0 ? (placement?.nodes[0]?.arenaBytes ?? 0) : 0),
    machineBytes: freeBytes,
    budgeted:
      options.wire !== "exact" && (options.capacity !== undefined || (options.memory?.kind ?? "auto") !== "auto"),
    predict: async (chunk) => (chunk === USUAL_CHUNK ? use : predict(contextOf(layout, options, chunk))),
  });
  const context = contextOf(layout, options, admission.chunkTokens);
  return { layout, options, cluster, device, placement, shardedLayers, context, admission };
}

function checkContext({ contextLength, name }: ModelLayout, ctx: number | undefined): void {
  if (ctx === undefined || ctx <= contextLength) return;
  log.warn(`${name} was trained on ${contextLength} tokens, so its answers may fall apart in a context of ${ctx}`);
}

/**
 * Loads a model on the coordinator and its workers, and sends them what they lack. The caller closes it.
 * `tailor` may look at the vocabulary first, to size the context for a prompt.
 */
export async function loadModel(
  layout: ModelLayout,
  given: LoadOptions = {},
  tailor?: (probe: Probe, layout: ModelLayout) => Promise<LoadOptions>,
): Promise<LoadedModel> {
  checkContext(layout, given.ctx);
  // Processes that share cores would spin against each other at every barrier.
  const eachThreads = given.localWorkers
    ? Math.max(1, Math.floor(defaultThreads() / (given.localWorkers + 1)))
    : undefined;
  const cluster = await reachWorkers({ ...given, threads: given.threads ?? eachThreads });
  try {
    const { backend, threads, memory } = cluster.config?.coordinator ?? {};
    const settled = {
      ...given,
      backend: given.backend ?? backend,
      threads: given.threads ?? eachThreads ?? threads,
      memory: given.memory ?? (given.capacity === undefined ? memory : undefined),
    };
    const plan = await withProbe(layout, settled, async (probe) =>
      planLoad(layout, { ...settled, ...(await tailor?.(probe, layout)) }, cluster, probe),
    );
    return await LoadedModel.start(plan);
  } catch (thrown) {
    await cluster.close();
    const error = toTitanError(thrown);
    if (error.code !== "unsupported" || error.hint || !error.message.includes("expert block")) throw error;
    throw new TitanError("unsupported", `${layout.architecture}: ${error.message}`, {
      hint: "This architecture runs only on a machine that holds all of it: use --placement local, or --stock.",
    });
  }
}
