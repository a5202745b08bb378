import { formatBytes } from "../../core/units.js";
import { METRICS, type Metric } from "../bench/results/metrics.js";
import type { Micro } from "../bench/results/records.js";
import { type ArmSummary, formatSpread } from "../bench/results/summary.js";
import { type Cell, formatNumber, type Table } from "../common/document.js";

const COLUMNS: [string, Metric][] = [
  ["Decode", "gen_tps"],
  ["Prefill", "prompt_tps"],
  ["First token", "ttft_ms"],
  ["Inter-token p50", "itl_p50_ms"],
  ["p99", "itl_p99_ms"],
  ["Hit rate", "hit_rate"],
  ["Peak memory", "peak_rss_bytes"],
];

export function armsTable(arms: readonly ArmSummary[]): Table {
  const cell = (arm: ArmSummary, metric: Metric): Cell => {
    const estimate = arm[metric];
    if (!estimate) return null;
    const text = METRICS[metric].format(estimate.value);
    return metric.endsWith("_tps") ? { text, note: formatSpread(estimate) } : text;
  };
  return {
    kind: "table",
    header: ["Arm", "Placement", "Nodes", "Runs", ...COLUMNS.map(([title]) => title)],
    rows: arms.map((arm) => [
      arm.lossy ? { text: arm.arm, note: "(lossy)" } : arm.arm,
      arm.placement,
      arm.nodes.length || null,
      arm.marked_runs > 0 ? { text: `${arm.runs - arm.marked_runs} of ${arm.runs}`, tone: "warn" } : arm.runs,
      ...COLUMNS.map(([, metric]) => cell(arm, metric)),
    ]),
  };
}

/** The columns that were measured. */
export function workersTable(workers: readonly Micro[]): Table {
  const rate = (value: number): string => `${formatBytes(value)}/s`;
  const time = (value: number): string => `${formatNumber(value)} ms`;
  const all = [
    ["Round trip", "round_trip_ms", time],
    ["Bandwidth", "link_bytes_per_sec", rate],
    ["Disk", "disk_bytes_per_sec", rate],
    ["Kernel, decode", "decode_bytes_per_sec", rate],
    ["Kernel, prefill", "prefill_bytes_per_sec", rate],
    ["Miss: read", "miss_read_ms", time],
    ["install", "miss_install_ms", time],
    ["compute", "miss_compute_ms", time],
  ] as const;
  const columns = all.filter(([, field]) => workers.some((worker) => worker[field] !== null));
  return {
    kind: "table",
    header: ["Worker", ...columns.map(([title]) => title)],
    rows: workers.map((worker) => [
      worker.node,
      ...columns.map(([, field, format]) => (worker[field] === null ? null : format(worker[field]))),
    ]),
  };
}
