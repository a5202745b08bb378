import type { ExpertLayer, ModelLayout } from "../../models/layout.js";
import { type NodeFacts, type Problem, sum } from "./facts.js";
import { batchMs, touchedBytes } from "./layer-cost.js";

/** A block's small operations on a CPU. A GPU's rate has them in it, as its kernels' launches bound that rate. */
export const CPU_BLOCK_MS = 0.25;
/** A CPU's attention gets through its cache this much more slowly than its matrix products through weights. */
const CPU_ATTENTION_FACTOR = 2.5;
/** llama.cpp repacks these ggml types for the CPU (Q4_0, Q4_K, IQ4_NL, MXFP4), and the probe times them unpacked. */
const REPACKED_TYPES = new Set([2, 12, 20, 39]);
const REPACK_GAIN = 1.5;

function repackedShare({ layers }: ModelLayout): number {
  const parts = layers[0]?.parts ?? [];
  return sum(parts.map(({ type, bytes }) => (REPACKED_TYPES.has(type) ? bytes : 0))) / sum(parts.map((p) => p.bytes));
}

/** The time of what llama.cpp computes itself, in a step of decode and one of prefill: all but the sharded experts. */
export function directCost(
  { layout, nodes, wire, sequences = 1 }: Problem,
  wholeLayers: ExpertLayer[],
  { contextTokens, rows }: { contextTokens: number; rows: number },
): { decodeMs: number; prefillMs: number } {
  const own = nodes[0] as NodeFacts;
  const onCpu = own.cpuThreads > 0;
  const gain = onCpu && wire === "fast" ? 1 + (REPACK_GAIN - 1) * (repackedShare(layout) || 0) : 1;
  const denseBytes = layout.denseBytes - layout.inputOnlyBytes - layout.outputBytes;
  const readBytes = (count: number): number => denseBytes + sum(wholeLayers.map((layer) => touchedBytes(layer, count)));
  const stepMs = (count: number, outputs: number): number =>
    (batchMs(own, readBytes(count), count > 1 ? count * readBytes(1) : 0) +
      batchMs(own, layout.outputBytes, outputs > 1 ? outputs * layout.outputBytes : 0)) /
      gain +
    (onCpu ? CPU_BLOCK_MS * layout.blockCount : 0);
  const kvBytes = contextTokens * layout.kvBytesPerToken * (onCpu ? CPU_ATTENTION_FACTOR : 1);
  return {
    decodeMs: stepMs(sequences, sequences) + batchMs(own, sequences * kvBytes, 0),
    prefillMs: stepMs(rows, 1) + batchMs(own, 0, (rows * kvBytes) / 2),
  };
}
