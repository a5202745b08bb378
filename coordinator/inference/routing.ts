import { TitanError } from "../../core/errors.js";
import { sum } from "../../core/statistics.js";
import type { ModelLayout } from "../../models/layout.js";
import { readPredictorFile, toSpec } from "../../models/routing/predictor-file.js";
import { shapeOf } from "../../models/routing/shape.js";
import type { PredictorSpec, RoutingOptions } from "../../native/routing.js";
import { layerBytes } from "../placement/facts.js";
import type { PlacedModel } from "../placement/place-model.js";
import { ownersOf } from "../placement/placement.js";
import type { LoadPlan } from "./load-plan.js";
import type { LoadOptions } from "./options.js";
import type { WorkerLink } from "./worker-link.js";

async function predictorOf(layout: ModelLayout, { predictor = "lookahead" }: LoadOptions): Promise<PredictorSpec> {
  if (typeof predictor === "string") return { kind: predictor };
  const indexes = layout.layers.map(({ index }) => index);
  return toSpec(await readPredictorFile(predictor.file, layout.name, shapeOf(layout)), indexes);
}

export async function routingOptions(layout: ModelLayout, options: LoadOptions): Promise<RoutingOptions> {
  const { routeBias: bias = 0, routeKeep: keep = 0, recordedGuesses = 0 } = options;
  if (bias > 0 && options.stock) {
    throw new TitanError("invalid_input", "--stock runs plain llama.cpp, so it cannot take --route-bias", {
      hint: "Leave one of the two out.",
    });
  }
  return { predictor: await predictorOf(layout, options), bias, keep, recordedGuesses };
}

/** The experts that are in the memory of the worker that would be asked for them, as layer * 65536 + expert. */
export function heldByWorkers({ placement }: LoadPlan, links: (WorkerLink | undefined)[]): Uint32Array {
  const held: number[] = [];
  for (const layer of placement?.layers ?? []) {
    if (layer.kind !== "sharded") continue;
    for (const [expert, owners] of layer.owners.entries()) {
      const owner = owners.find((node) => node === 0 || links[node]?.state.kind === "ready") ?? 0;
      const id = layer.index * 65_536 + expert;
      if (links[owner]?.resident.has(id)) held.push(id);
    }
  }
  return Uint32Array.from(held);
}

/** Only sharded layers are recorded, so for a trace the whole ones move into the coordinator's cache. */
export function placedForRouting(layout: ModelLayout, placed: PlacedModel, options: LoadOptions): PlacedModel {
  if (!options.recordedGuesses) return placed;
  const wholeBytes = sum(layout.layers.filter((_, at) => placed.layers[at]?.kind === "whole").map(layerBytes));
  const owners = ownersOf(layout, placed);
  return {
    ...placed,
    nodes: placed.nodes.map((share, node) =>
      node > 0 ? share : { ...share, arenaBytes: share.arenaBytes + wholeBytes },
    ),
    layers: placed.layers.map(({ index }, at) => ({ kind: "sharded", index, owners: owners[at] ?? [] })),
  };
}
