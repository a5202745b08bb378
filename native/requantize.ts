import { type Addon, addon } from "./addon.js";

/** Whole rows of one matrix of a GGUF. `from` and `to` are ggml_types. */
export interface Requantization {
  columns: number;
  from: number;
  to: number;
  values: Uint8Array;
  /** How much an error in each column matters. */
  importance?: Float32Array | undefined;
  threads?: number | undefined;
}

/** Runs llama.cpp's quantiser off the event loop. */
export function requantize(job: Requantization): Promise<Buffer> {
  return (addon() as Addon & { requantize(job: Requantization): Promise<Buffer> }).requantize(job);
}
