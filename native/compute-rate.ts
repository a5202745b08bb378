import { TitanError } from "../core/errors.js";
import { addon, type Backend } from "./addon.js";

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

export async function computeRate(backend: Backend, threads: number, shape: ExpertShape): Promise<ComputeRate> {
  const { measureCompute } = addon() as { measureCompute?: (...args: unknown[]) => Promise<ComputeRate> };
  if (!measureCompute) throw new TitanError("unsupported", "this engine cannot measure its compute rate");
  return measureCompute(backend, threads, shape);
}
