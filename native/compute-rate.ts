import { addon, type Backend } from "./addon.js";
import { defaultThreads } from "./threads.js";

export interface ExpertShape {
  /** A ggml_type. */
  type: number;
  width: number;
  hidden: number;
}

export interface ComputeRate {
  decodeBytesPerSec: number;
  prefillBytesPerSec: number;
}

type Measure = (
  backend: Backend,
  threads: number,
  down: Record<"type" | "columns" | "rows", number>,
) => Promise<ComputeRate>;

/** Times experts of this shape. With `threads` 0, it uses as many as the engine would. */
export async function computeRate(backend: Backend, threads: number, shape: ExpertShape): Promise<ComputeRate> {
  const measure: Measure = addon().measureCompute;
  return measure(backend, threads || defaultThreads(), { type: shape.type, columns: shape.hidden, rows: shape.width });
}
