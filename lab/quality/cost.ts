import { COORDINATOR_NAME } from "../../coordinator/cluster/config.js";
import type { LoadedModel } from "../../coordinator/inference/loaded-model.js";
import { ASSUMED_RATES, type Rates } from "../../coordinator/placement/facts.js";
import { measureLocal } from "../../coordinator/placement/measure.js";
import { sum } from "../../core/statistics.js";
import type { ModelLayout } from "../../models/layout.js";
import type { Decoding } from "./measure.js";

/** What one node reads to decode one token, and how fast it reads. */
export interface NodeCost extends Pick<Rates, "computeBytesPerSec" | "diskBytesPerSec"> {
  name: string;
  weightBytes: number;
  diskBytes: number;
}

const usedExpertBytes = ({ layers }: ModelLayout): number =>
  sum(layers.map((layer) => layer.expertsUsed * layer.bytesPerExpert));

/** The weights that one token goes through: its experts, and all else but the tables in which it looks up one row. */
export function weightBytesPerToken(layout: ModelLayout): number {
  return layout.denseBytes - layout.inputOnlyBytes + usedExpertBytes(layout);
}

async function predictedCosts({
  plan: { layout, options },
  topology: { placement },
}: LoadedModel): Promise<NodeCost[]> {
  const total = weightBytesPerToken(layout);
  if (!placement) {
    const rates = { ...ASSUMED_RATES, ...(await measureLocal(layout, options)) };
    return [{ ...rates, name: COORDINATOR_NAME, weightBytes: total, diskBytes: 0 }];
  }
  const experts = usedExpertBytes(layout);
  return placement.facts.map((facts, node) => {
    const { workShare = 0, diskBytesPerToken = 0 } = placement.prediction.nodes[node] ?? {};
    const weightBytes = workShare * experts + (node === 0 ? total - experts : 0);
    return { ...facts, weightBytes, diskBytes: diskBytesPerToken };
  });
}

/** For a model that was loaded with `measure`. What decoding has shown overrules the planner, and a probe that it outran. */
export async function nodeCosts(model: LoadedModel, decoding: Decoding | undefined): Promise<NodeCost[]> {
  const predicted = await predictedCosts(model);
  if (!decoding) return predicted;
  return predicted.map((cost, node) => {
    const diskBytes = decoding.diskBytesPerToken[node] ?? 0;
    return {
      ...cost,
      diskBytes,
      computeBytesPerSec: Math.max(cost.computeBytesPerSec, cost.weightBytes * decoding.tokensPerSec),
      diskBytesPerSec: Math.max(cost.diskBytesPerSec, diskBytes * decoding.tokensPerSec),
    };
  });
}

/**
 * For each variant, the time that its busiest memory or disk needs for one token's bytes. Every node is given the best
 * rate that it showed with any variant, so that fewer bytes never make a higher floor.
 */
export function timeFloorsMs(variants: readonly NodeCost[][]): number[] {
  const best = (name: string, rate: "computeBytesPerSec" | "diskBytesPerSec"): number =>
    Math.max(...variants.flat().map((node) => (node.name === name ? node[rate] : 0)));
  const seconds = ({ name, weightBytes, diskBytes }: NodeCost): number =>
    Math.max(weightBytes / best(name, "computeBytesPerSec"), diskBytes / best(name, "diskBytesPerSec"));
  return variants.map((nodes) => 1000 * Math.max(...nodes.map(seconds)));
}
