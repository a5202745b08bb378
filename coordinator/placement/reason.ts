import { formatBytes } from "../../core/units.js";
import type { PlannedKind } from "./candidates.js";
import type { Prediction } from "./cost-model.js";
import type { Problem } from "./facts.js";
import type { Placement, Stage } from "./placement.js";

export const formatSpeed = (tokensPerSec: number): string => `${Number(tokensPerSec.toPrecision(3))} tok/s`;

const KEPT = "the plan in use is still about as fast as any, and keeping it sends nothing";

export interface Decision {
  kind: PlannedKind;
  /** What settled it. */
  ground: "no workers" | "forced" | "local workers" | "kept" | "speed";
  prediction: Prediction;
  localTokensPerSec: number;
}

function localMemory({ layout, capacity }: Problem, { nodes, layers }: Pick<Placement, "nodes" | "layers">): string {
  const experts = `the experts (${formatBytes(layout.expertBytes)})`;
  if (capacity !== undefined) return `${experts} go through ${capacity} slots a layer`;
  if (layers.every((layer) => layer.kind === "whole")) return `${experts} fit in memory`;
  return `${experts} stream from disk through a cache of ${formatBytes(nodes[0]?.arenaBytes ?? 0)}`;
}

/** Why this placement, and what it does, in a sentence or two. */
export function explain(problem: Problem, placement: Pick<Placement, "nodes" | "layers">, decision: Decision): string {
  const { kind, ground, prediction, localTokensPerSec } = decision;
  if (kind === "local") {
    const why = {
      "no workers": "there is no worker to use",
      forced: "--placement asks for it",
      "local workers": "there is no worker to use",
      kept: KEPT,
      speed: "one machine is faster, or workers would gain too little to be worth their round trips",
    }[ground];
    return `Stay local: ${why}. Here ${localMemory(problem, placement)}.`;
  }
  const shared = placement.layers.filter((l) => l.kind === "sharded" && l.owners.some(([first]) => first !== 0)).length;
  const working = prediction.nodes.slice(1).filter(({ workShare }) => workShare > 0).length;
  const layers = `${shared} of ${placement.layers.length} layers`;
  const workers = working === 1 ? "1 worker" : `${working} workers`;
  const what =
    kind === "layers" ? `Put ${layers} on ${workers}` : `Stripe ${layers} over the coordinator and ${workers}`;
  if (ground === "forced") return `${what}: --placement asks for it.`;
  if (ground === "local workers") return `${what}: local workers always get a share.`;
  if (ground === "kept") return `${what}: ${KEPT}.`;
  const fits = problem.layout.expertBytes <= (problem.nodes[0]?.budgetBytes ?? 0) && problem.capacity === undefined;
  const pooled = kind === "layers" ? "their memory spares the coordinator's disk" : "it pools their memory and disks";
  const speeds = `${formatSpeed(prediction.decodeTokensPerSec)} against ${formatSpeed(localTokensPerSec)} on one machine`;
  return `${what}: ${fits ? "their compute gains more than the round trips cost" : pooled}, for ${speeds}.`;
}

/** `ground` is a reason, or the speeds that decided: these stages', and those of the best other placement. */
export function explainStages(
  stages: Stage[],
  ground: string | { prediction: Prediction; other: { kind: string; prediction: Prediction } },
): string {
  const what = `Cut the model into ${stages.length} stages`;
  if (typeof ground === "string") return `${what}: ${ground}.`;
  const [own, other] = [ground.prediction.decodeTokensPerSec, ground.other.prediction.decodeTokensPerSec];
  if (own < other) return `${what}: ${KEPT}.`;
  const rival = ground.other.kind === "local" ? "on one machine" : `with --placement ${ground.other.kind}`;
  const speeds = `${formatSpeed(own)} against ${formatSpeed(other)} ${rival}`;
  return `${what}: they pool memory and compute at one hop a node, for ${speeds}.`;
}
