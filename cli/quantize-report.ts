import { sum } from "../core/statistics.js";
import { formatBytes } from "../core/units.js";
import { weightBytesPerToken } from "../lab/quality/cost.js";
import { formatRule } from "../lab/quality/quantize/plan.js";
import { classOf, layerOf } from "../lab/quality/quantize/tensor-classes.js";
import type { SourceModel, Variant } from "../lab/quality/quantize/variant.js";
import { ggmlType } from "../models/gguf/ggml-types.js";
import { formatTable } from "./output.js";

interface Group {
  class: string;
  from: string;
  type: string;
  /** The plan's type, where the rows are not whole blocks of it. */
  instead_of: string | null;
  layers: number[];
  tensors: number;
  bytes: number;
}

export interface QuantizeReport {
  version: 1;
  /** Null in a dry run. */
  path: string | null;
  plan: string[];
  bytes: number;
  source_bytes: number;
  expert_bytes: number;
  bytes_per_token: number;
  groups: Group[];
}

export function quantizeReport(source: SourceModel, variant: Variant, path: string | undefined): QuantizeReport {
  const groups = new Map<string, Group>();
  for (const tensor of variant.tensors) {
    const type = ggmlType(tensor.type).name;
    const kind = {
      class: classOf(tensor.source) ?? "routers and norms",
      from: ggmlType(tensor.source.type).name,
      type,
      instead_of: tensor.asked === "keep" || tensor.asked === type ? null : tensor.asked,
    };
    const group = groups.get(JSON.stringify(kind)) ?? { ...kind, layers: [], tensors: 0, bytes: 0 };
    groups.set(JSON.stringify(kind), group);
    const layer = layerOf(tensor.name);
    if (layer !== undefined && !group.layers.includes(layer)) group.layers.push(layer);
    group.tensors++;
    group.bytes += tensor.bytes;
  }
  for (const { layers } of groups.values()) layers.sort((a, b) => a - b);
  return {
    version: 1,
    path: path ?? null,
    plan: variant.rules.map(formatRule),
    bytes: sum(variant.layout.files.map(({ bytes }) => bytes)),
    source_bytes: sum(source.layout.files.map(({ bytes }) => bytes)),
    expert_bytes: variant.layout.expertBytes,
    bytes_per_token: weightBytesPerToken(variant.layout),
    groups: [...groups.values()].sort((a, b) => a.class.localeCompare(b.class)),
  };
}

/** 0, 1, 2 and 5 become `0-2,5`. */
function formatLayers(layers: number[]): string {
  const starts = layers.filter((layer) => !layers.includes(layer - 1));
  const ends = layers.filter((layer) => !layers.includes(layer + 1));
  return starts.map((start, at) => (start === ends[at] ? start : `${start}-${ends[at]}`)).join(",");
}

export function formatQuantizeReport(report: QuantizeReport): string {
  const rows = report.groups.map((group) => [
    group.class,
    formatLayers(group.layers),
    group.from,
    group.instead_of ? `${group.type} (rows do not fit ${group.instead_of})` : group.type,
    formatBytes(group.bytes),
  ]);
  const sizes = `${formatBytes(report.bytes)}, from ${formatBytes(report.source_bytes)}`;
  return [
    formatTable(["tensors", "layers", "from", "to", "size"], rows),
    `Plan: ${report.plan.join(",")}`,
    `Size: ${sizes}. A token reads ${formatBytes(report.bytes_per_token)}.`,
    `${report.path ?? "Dry run: nothing was written."}\n`,
  ].join("\n");
}
