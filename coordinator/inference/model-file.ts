import { toTitanError } from "../../core/errors.js";
import { addon } from "../../native/addon.js";
import type { ModelOptions, Probe, ShardedLayer } from "../../native/engine.js";
import type { ExpertLayer, ModelLayout } from "../models/layout.js";
import type { LoadOptions } from "./options.js";

export function shardedLayer(layer: ExpertLayer, experts: number[]): ShardedLayer {
  return { ...layer, experts };
}

/** Repacking changes low bits, so the exact wire turns it off. */
export function modelOptions(layout: ModelLayout, options: LoadOptions, shardedLayers: ShardedLayer[]): ModelOptions {
  return {
    paths: layout.files.map(({ path }) => path),
    backend: options.backend ?? "auto",
    stock: options.stock ?? false,
    repack: options.wire !== "exact",
    shardedLayers,
  };
}

/** Lends the model's vocabulary and shapes to `use`. No weights are read, and no expert counts as dense. */
export async function withProbe<Result>(
  layout: ModelLayout,
  options: LoadOptions,
  use: (probe: Probe) => Promise<Result>,
): Promise<Result> {
  const absent = layout.layers.map((layer) => shardedLayer(layer, []));
  let probe: Probe | undefined;
  try {
    probe = await addon().loadProbe(modelOptions(layout, options, absent));
    return await use(probe);
  } catch (error) {
    throw toTitanError(error);
  } finally {
    probe?.dispose();
  }
}
