import type { Cluster } from "../coordinator/cluster/connect.js";
import type { Prediction } from "../coordinator/placement/cost-model.js";
import { layerBytes, type NodeFacts } from "../coordinator/placement/facts.js";
import type { PlacedModel } from "../coordinator/placement/place-model.js";
import { expertsOf } from "../coordinator/placement/placement.js";
import { formatSpeed } from "../coordinator/placement/reason.js";
import { formatBlocks } from "../coordinator/placement/stage-file.js";
import { sum } from "../core/statistics.js";
import { formatBytes } from "../core/units.js";
import type { ModelLayout } from "../models/layout.js";
import { formatTable, percent, printable } from "./output.js";

function predictionJson(prediction: Prediction) {
  return {
    gen_tps: prediction.decodeTokensPerSec,
    prompt_tps: prediction.prefillTokensPerSec,
    hit_rate: prediction.hitRate,
    disk_bytes_per_token: Math.round(prediction.diskBytesPerToken),
    wire_bytes_per_token: Math.round(prediction.wireBytesPerToken),
    round_trips_per_token: Number(prediction.roundTripsPerToken.toFixed(2)),
  };
}

function nodeJson(layout: ModelLayout, plan: PlacedModel, facts: NodeFacts, node: number) {
  const whole = layout.layers.filter((_, at) => node === 0 && plan.layers[at]?.kind === "whole");
  const share = expertsOf(plan, node);
  const sizes = new Map(layout.layers.map((layer) => [layer.index, layer.bytesPerExpert]));
  const wholeBytes = sum(whole.map(layerBytes));
  return {
    name: facts.name,
    source: facts.source,
    layers: whole.length + share.length,
    whole_layers: whole.length,
    experts: sum(whole.map((layer) => layer.expertCount)) + sum(share.map(({ experts }) => experts.length)),
    expert_bytes: wholeBytes + sum(share.map(({ index, experts }) => experts.length * (sizes.get(index) ?? 0))),
    memory_bytes: wholeBytes + (plan.nodes[node]?.arenaBytes ?? 0),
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

/** What `plan --json` prints. The table shows the same. */
export function planReport(layout: ModelLayout, plan: PlacedModel, absent: Cluster["absent"]) {
  return {
    model: {
      name: layout.name,
      architecture: layout.architecture,
      layers: layout.layers.length,
      dense_bytes: layout.denseBytes,
      expert_bytes: layout.expertBytes,
    },
    placement: plan.kind,
    reason: plan.reason,
    stages: plan.stages?.map(({ node, first, end }) => ({ node: plan.nodes[node]?.name, first, end })) ?? null,
    paper: plan.facts.some(({ source }) => source === "described"),
    predicted: predictionJson(plan.prediction),
    nodes: plan.facts.map((facts, node) => nodeJson(layout, plan, facts, node)),
    alternatives: plan.alternatives.map(({ kind, prediction }) => ({ placement: kind, ...predictionJson(prediction) })),
    left_out: plan.leftOut,
    absent: absent.map(({ name, error }) => ({ name, reason: error.message })),
  };
}

const MARKS = { measured: "", described: "*", assumed: "?" };
const rate = (bytesPerSec: number): string => `${formatBytes(bytesPerSec)}/s`;
const lines = (texts: string[]): string => texts.map((text) => `${printable(text)}\n`).join("");

export function formatPlanReport(report: ReturnType<typeof planReport>): string {
  const { model, predicted } = report;
  const sizes = `${formatBytes(model.expert_bytes)} of experts in ${model.layers} layers, ${formatBytes(model.dense_bytes)} dense`;
  const nodes = formatTable(
    ["NODE", "LAYERS", "EXPERTS", "SIZE", "MEMORY", "WORK", "HITS", "DISK/TOKEN", "COMPUTE", "DISK", "LINK"],
    report.nodes.map((node) => [
      node.name + MARKS[node.source],
      node.layers,
      node.experts,
      formatBytes(node.expert_bytes),
      `${formatBytes(node.memory_bytes)} of ${formatBytes(node.budget_bytes)}`,
      percent(node.work_share),
      node.work_share > 0 ? percent(node.hit_rate) : "-",
      formatBytes(node.disk_bytes_per_token),
      rate(node.compute_bytes_per_sec),
      rate(node.disk_bytes_per_sec),
      node.round_trip_ms === null ? "-" : `${rate(node.link_bytes_per_sec ?? 0)}, ${node.round_trip_ms.toFixed(2)} ms`,
    ]),
  );
  const alternatives = formatTable(
    ["PLACEMENT", "DECODE", "PREFILL", "HITS", "DISK/TOKEN", "WIRE/TOKEN", "TRIPS/TOKEN"],
    report.alternatives.map((other) => [
      other.placement === report.placement ? `${other.placement} (chosen)` : other.placement,
      formatSpeed(other.gen_tps),
      formatSpeed(other.prompt_tps),
      percent(other.hit_rate),
      formatBytes(other.disk_bytes_per_token),
      formatBytes(other.wire_bytes_per_token),
      Math.round(other.round_trips_per_token),
    ]),
  );
  const notes = [
    ...(report.stages
      ? [`Blocks: ${report.stages.map((stage) => `${stage.node} ${formatBlocks(stage)}`).join(", ")}.`]
      : []),
    ...(report.paper ? ["* On paper: as the cluster file describes it, not measured."] : []),
    ...(report.nodes.some(({ source }) => source === "assumed") ? ["? Its speeds are assumed, not measured."] : []),
    ...(report.placement === "local" ? [] : report.left_out).map(({ name, reason }) => `Left out ${name}: ${reason}.`),
    ...report.absent.map(({ name }) => `Left out ${name}: it is not available.`),
  ];
  const speeds = `Predicted: ${formatSpeed(predicted.gen_tps)} decode, ${formatSpeed(predicted.prompt_tps)} prefill.`;
  const title = lines([`${model.name} (${model.architecture}): ${sizes}`]);
  return [title, nodes + lines(notes), alternatives, lines([report.reason, speeds])].join("\n");
}
