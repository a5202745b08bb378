import { TitanError } from "../../core/errors.js";
import { formatBytes, MiB } from "../../core/units.js";
import type { ModelLayout } from "../../models/layout.js";
import type { Device } from "../../native/addon.js";
import type { MemoryUse } from "../../native/engine.js";
import { type SystemMemory, systemMemory } from "../../native/memory.js";
import { MAX_MESSAGE_BYTES } from "../../proto/channel.js";
import { kvBytesOf } from "./kv-cache.js";

/** llama.cpp's own micro-batch. A larger chunk pays only where each one reads the experts from disk again. */
export const USUAL_CHUNK = 512;
const CHUNKS = [2048, 1024, USUAL_CHUNK, 256, 128, 64, 32];
/** Node, the libraries, the vocabulary and the readers' buffers. */
const PROCESS_BYTES = 110 * MiB;
/** gRPC, its buffers, and what a deploy leaves behind. */
const LINK_BYTES = 100 * MiB;
/** With a budget that the user has set, all else but dense weights and KV stays within this. */
export const ALLOWANCE_BYTES = 300e6;
/** A layer's results, one row for each pair, must fit half a gRPC message. */
const MAX_RESULT_BYTES = MAX_MESSAGE_BYTES / 2;
/** What a step of the usual size takes, where llama.cpp cannot be asked. */
const ESTIMATED_ACTIVATION_BYTES = 170 * MiB;

/** The memory that a load and its longest step are predicted to take. */
export interface Admission extends MemoryUse {
  /** The most tokens of one step. */
  chunkTokens: number;
  /** The slot cache and the layers kept whole. */
  expertBytes: number;
  peakBytes: number;
  ceilingBytes: number;
}

export interface AdmissionRequest {
  layout: ModelLayout;
  contextTokens: number;
  /** Largest first. */
  chunks: number[];
  expertBytes: number;
  /** All that a draft model takes. */
  draftBytes?: number;
  /** What the machine, or its GPU, can give. */
  machineBytes: number;
  /** Whether the user set the expert budget, and so counts on the process staying near it. */
  budgeted: boolean;
  hasWorkers?: boolean;
  /** Whether the activations lie in a GPU's own memory, and so outside the process's. */
  hasOwnMemory?: boolean;
  predict(chunkTokens: number): MemoryUse;
}

function resultBytes(layout: ModelLayout, chunkTokens: number): number {
  return chunkTokens * layout.width * 4 * Math.max(0, ...layout.layers.map((layer) => layer.expertsUsed));
}

/** The chunk sizes worth trying, largest first. None is larger than it takes to hold `longestTokens`. */
export function chunkChoices(layout: ModelLayout, longestTokens: number, mayGrow: boolean): number[] {
  const fitting = CHUNKS.filter((chunk) => resultBytes(layout, chunk) <= MAX_RESULT_BYTES);
  const choices = fitting.filter((chunk) => chunk <= USUAL_CHUNK || (mayGrow && chunk / 2 < longestTokens));
  return choices.length > 0 ? choices : CHUNKS.slice(-1);
}

/**
 * Beside llama.cpp's activations, the engine copies a layer's rows and keeps scratch for up to 512 pairs.
 * With workers, frames and replies also wait for the garbage collector.
 */
export function workingBytes(layout: ModelLayout, use: MemoryUse, chunkTokens: number, hasWorkers = false): number {
  const rowBytes = layout.width * 4;
  const wireBytes = hasWorkers ? LINK_BYTES + 8 * chunkTokens * rowBytes : 0;
  return PROCESS_BYTES + use.activationBytes + 2 * (chunkTokens + 512) * rowBytes + wireBytes;
}

/** From the header alone. */
export function estimateMemory(layout: ModelLayout, contextTokens: number): MemoryUse {
  const kvBytes = kvBytesOf(layout, contextTokens);
  return { denseBytes: layout.denseBytes, kvBytes, activationBytes: ESTIMATED_ACTIVATION_BYTES };
}

/** What the engine keeps on a GPU to compute a prompt's experts from slots: see native/engine/experts/kernel.cpp. */
export function gpuScratchBytes({ width }: ModelLayout): number {
  return Math.min(72 * MiB, 8192 * 3 * 4 * width);
}

/** All that the coordinator needs beside its experts. */
export function reservedBytes(layout: ModelLayout, use: MemoryUse, chunkTokens: number, hasWorkers: boolean): number {
  return use.denseBytes + use.kvBytes + workingBytes(layout, use, chunkTokens, hasWorkers);
}

export function machineBytes(device: Device, memory: SystemMemory = systemMemory()): number {
  if (device.hasOwnMemory) return device.freeBytes;
  return device.backend === "cpu" ? memory.availableBytes : Math.min(memory.availableBytes, device.freeBytes);
}

function refuse({ contextTokens, draftBytes = 0 }: AdmissionRequest, smallest: Admission): TitanError {
  const { denseBytes, kvBytes, expertBytes, peakBytes, ceilingBytes } = smallest;
  const parts = [
    `dense weights ${formatBytes(denseBytes)}`,
    `KV cache for ${contextTokens} tokens ${formatBytes(kvBytes)}`,
    `experts ${formatBytes(expertBytes)}`,
    ...(draftBytes > 0 ? [`the draft model ${formatBytes(draftBytes)}`] : []),
    `working memory ${formatBytes(peakBytes - denseBytes - kvBytes - expertBytes - draftBytes)}`,
  ];
  const message = `this needs ${formatBytes(peakBytes)} (${parts.join(", ")}), and ${formatBytes(ceilingBytes)} is free`;
  return new TitanError("over_budget", message, {
    hint: "Lower --ctx or --memory, use --cache-type q8_0, or close other programs.",
  });
}

/** Picks the largest chunk whose peak stays under the ceiling, or refuses with the figures. */
export function admit(request: AdmissionRequest): Admission {
  const { layout, chunks, expertBytes, draftBytes = 0, budgeted } = request;
  for (const chunkTokens of chunks) {
    const use = request.predict(chunkTokens);
    const fixedBytes = use.denseBytes + use.kvBytes + expertBytes + draftBytes;
    const last = chunkTokens === chunks.at(-1);
    const allowedBytes = ALLOWANCE_BYTES + (request.hasOwnMemory ? Math.min(use.activationBytes, ALLOWANCE_BYTES) : 0);
    const admission = {
      ...use,
      chunkTokens,
      expertBytes,
      peakBytes: fixedBytes + workingBytes(layout, use, chunkTokens, request.hasWorkers),
      ceilingBytes: Math.min(request.machineBytes, budgeted && !last ? fixedBytes + allowedBytes : Infinity),
    };
    if (admission.peakBytes <= admission.ceilingBytes) return admission;
    if (last) throw refuse(request, admission);
  }
  throw new TitanError("internal", "admission was given no chunk sizes");
}
