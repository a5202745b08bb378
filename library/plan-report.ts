import type { Cluster } from "../coordinator/cluster/connect.js";
import type { Prediction } from "../coordinator/placement/cost-model.js";
import { layerBytes, type NodeFacts } from "../coordinator/placement/facts.js";
import { contextWithout } from "../coordinator/placement/failover.js";
import { detoursOf } from "../coordinator/placement/hops.js";
import type { PlacedModel } from "../coordinator/placement/place-model.js";
import { expertsOf } from "../coordinator/placement/placement.js";
import { sum } from "../core/statistics.js";
import { isDense, type ModelLayout } from "../models/layout.js";
import type { PlannedNodeReport, PlanReport, PredictionReport } from "./types.js";

function predictionJson(prediction: Prediction): PredictionReport {
  return {
    gen_tps: prediction.decodeTokensPerSec,
    prompt_tps: prediction.prefillTokensPerSec,
    hit_rate: prediction.hitRate,
    disk_bytes_per_token: Math.round(prediction.diskBytesPerToken),
    wire_bytes_per_token: Math.round(prediction.wireBytesPerToken),
    round_trips_per_token: Number(prediction.roundTripsPerToken.toFixed(2)),
  };
}

/** The bytes of each block that a node holds of a dense model. */
function denseBlocksOf({ blockDenseBytes }: ModelLayout, { stages }: PlacedModel, node: number): number[] {
  if (!stages) return node === 0 ? blockDenseBytes : [];
  return stages.flatMap((stage) => (stage.node === node ? blockDenseBytes.slice(stage.first, stage.end) : []));
}

function nodeJson(layout: ModelLayout, plan: PlacedModel, facts: NodeFacts, node: number): PlannedNodeReport {
  const whole = layout.layers.filter((_, at) => node === 0 && plan.layers[at]?.kind === "whole");
  const share = expertsOf(plan, node);
  const sizes = new Map(layout.layers.map((layer) => [layer.index, layer.bytesPerExpert]));
  const wholeBytes = sum(whole.map(layerBytes));
  const blocks = isDense(layout) ? denseBlocksOf(layout, plan, node) : [];
  return {
    name: facts.name,
    source: facts.source,
    layers: whole.length + share.length + blocks.length,
    whole_layers: whole.length,
    experts: sum(whole.map((layer) => layer.expertCount)) + sum(share.map(({ experts }) => experts.length)),
    expert_bytes: wholeBytes + sum(share.map(({ index, experts }) => experts.length * (sizes.get(index) ?? 0))),
    memory_bytes: sum(blocks) + wholeBytes + (plan.nodes[node]?.arenaBytes ?? 0),
    budget_bytes: facts.budgetBytes,
    work_share: plan.prediction.nodes[node]?.workShare ?? 0,
    hit_rate: plan.prediction.nodes[node]?.hitRate ?? 1,
    disk_bytes_per_token: Math.round(plan.prediction.nodes[node]?.diskBytesPerToken ?? 0),
    compute_bytes_per_sec: Math.round(facts.computeBytesPerSec),
    prefill_bytes_per_sec: Math.round(facts.prefillBytesPerSec),
    disk_bytes_per_sec: Math.round(facts.diskBytesPerSec),
    link_bytes_per_sec: node === 0 ? null : Math.round(facts.linkBytesPerSec),
    round_trip_ms: node === 0 ? null : facts.roundTripMs,
  };
}

export function planReport(layout: ModelLayout, plan: PlacedModel, absent: Cluster["absent"]): PlanReport {
  const { context, failover } = plan;
  return {
    model: {
      name: layout.name,
      architecture: layout.architecture,
      layers: layout.layers.length,
      dense_bytes: layout.denseBytes,
      expert_bytes: layout.expertBytes,
      table_bytes: layout.tableBytes ?? 0,
    },
    placement: plan.kind,
    reason: plan.reason,
    stages: plan.stages?.map(({ node, first, end }) => ({ node: plan.nodes[node]?.name, first, end })) ?? null,
    detours: detoursOf(plan.facts, plan.stages ?? []),
    context: { tokens: context.tokens, cache_type: context.cacheType, kv_bytes: context.bytes },
    failover: (plan.stages ?? []).slice(0, -1).map((stage) => ({
      node: plan.nodes[stage.node]?.name,
      context_tokens: failover ? contextWithout(failover, [stage]) : context.tokens,
    })),
    paper: plan.facts.some(({ source }) => source === "described"),
    predicted: predictionJson(plan.prediction),
    draft_gain: plan.draftGain,
    nodes: plan.facts.map((facts, node) => nodeJson(layout, plan, facts, node)),
    alternatives: plan.alternatives.map(({ kind, prediction }) => ({ placement: kind, ...predictionJson(prediction) })),
    left_out: plan.leftOut,
    absent: absent.map(({ name, error }) => ({ name, reason: error.message })),
  };
}
