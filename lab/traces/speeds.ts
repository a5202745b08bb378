import { PREFILL_GAIN, type Rates } from "../../coordinator/placement/facts.js";
import { TitanError } from "../../core/errors.js";
import { parseSize } from "../../core/units.js";
import type { ModelLayout } from "../../models/layout.js";

/** Where a node's missing experts come from. A read waits `latencyMs`, and then takes its turn. */
export interface Storage {
  name: string;
  latencyMs: number;
  /** An expert's turn: the first whatever its size, plus the second for each byte. */
  expertMs: number;
  msPerByte: number;
  readsPerExpert: number;
  /** The part of a turn that the node's own compute loses. */
  interference: number;
}

/** How fast a node computes. The second of each pair is for each row of a large batch. */
export interface Compute {
  /** All of a layer but its experts. */
  layerMs: number;
  layerRowMs: number;
  /** Experts. */
  msPerByte: number;
  rowMsPerByte: number;
  /** Once a step, for each call of the experts' kernel, and for each layer's guesses. */
  stepMs: number;
  waveMs: number;
  guessMs: number;
}

export const PRESET_LAYER_MS = 0.128;
/** The size of expert for which the presets were measured. It stands in where a trace gives none. */
export const PRESET_EXPERT_BYTES = 3.5e6;
const SSD_LATENCY_MS = 0.05;
const PLAIN = { latencyMs: 0, expertMs: 0, msPerByte: 0, readsPerExpert: 1, interference: 0 };

/** One expert's time alone, and the part of it that readers overlap, which is an assumption. */
const PRESETS = new Map<string, [totalMs: number, latencyMs: number]>([
  ["ssd", [0.43, SSD_LATENCY_MS]],
  ["page-cache", [0.27, 0.2]],
  ["1gbe", [28, 0.8]],
  ["instant", [0, 0]],
]);

export const STORAGE_HELP = `${[...PRESETS.keys()].join(", ")}, measured, a time for each expert (0.6ms) or a rate (3GB/s)`;

export function storageOfRate(name: string, bytesPerSec: number): Storage {
  return { ...PLAIN, name, latencyMs: SSD_LATENCY_MS, msPerByte: 1000 / bytesPerSec };
}

export function parseStorage(text: string): Storage | "measured" {
  const typed = text.toLowerCase().replace(/[\s_-]+/g, "");
  if (typed === "measured") return typed;
  for (const [name, [totalMs, latencyMs]] of PRESETS) {
    if (name.replace("-", "") === typed) return { ...PLAIN, name, latencyMs, expertMs: totalMs - latencyMs };
  }
  const name = text.trim();
  const ms = /^(\d{1,6}\.?\d*|\.\d+)\s*ms$/i.exec(name)?.[1];
  if (ms) return { ...PLAIN, name, expertMs: Number(ms) };
  const bytesPerSec = /\/s$/i.test(name) ? parseSize(name.slice(0, -2)) : 0;
  if (bytesPerSec > 0) return storageOfRate(name, bytesPerSec);
  throw new TitanError("invalid_input", `"${text}" is no kind of storage`, { hint: `Choose from ${STORAGE_HELP}.` });
}

/** A fixed time for each layer, experts included. */
export function presetCompute(layerMs: number): Compute {
  return {
    layerMs,
    layerRowMs: layerMs / PREFILL_GAIN,
    msPerByte: 0,
    rowMsPerByte: 0,
    stepMs: 0,
    waveMs: 0,
    guessMs: 0,
  };
}

/** The bytes of dense weights that a token passes in one layer with experts, on average. */
export function denseBytesPerLayer({ denseBytes, inputOnlyBytes, outputBytes, layers }: ModelLayout): number {
  return (denseBytes - inputOnlyBytes - outputBytes) / layers.length;
}

/** From the rates that the planner has measured, or been told. */
export function computeOfRates(layout: ModelLayout, rates: Rates): Compute {
  const [msPerByte, rowMsPerByte] = [1000 / rates.computeBytesPerSec, 1000 / rates.prefillBytesPerSec];
  const bytes = denseBytesPerLayer(layout);
  const dense = {
    layerMs: bytes * msPerByte,
    layerRowMs: bytes * rowMsPerByte,
    stepMs: layout.outputBytes * msPerByte,
  };
  return { ...dense, msPerByte, rowMsPerByte, waveMs: 0, guessMs: 0 };
}
