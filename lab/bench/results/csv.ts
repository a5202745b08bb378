import { METRIC_NAMES } from "./metrics.js";
import type { Run } from "./records.js";

const IDENTITY = ["time", "arm", "leader", "placement", "start", "concurrency", "repeat", "family", "split"] as const;
const SIZES = ["prompt_id", "turn", "length", "prompt_tokens", "generated_tokens"] as const;

/** A spreadsheet runs text that starts like a formula, even in quotes. An apostrophe keeps it text. */
function cell(value: string | number | null | undefined): string {
  if (typeof value !== "string") return String(value ?? "");
  return `"${/^(\s*[=+\-@＝＋－＠]|[\t\r])/.test(value) ? "'" : ""}${value.replaceAll('"', '""')}"`;
}

function rowOf(run: Run): Map<string, string | number | null> {
  const { tag, commit, model, model_hash } = run.provenance;
  return new Map<string, string | number | null>([
    ...[...IDENTITY, ...SIZES, ...METRIC_NAMES].map((name) => [name, run[name]] as const),
    ...["dense_ms", "expert_ms", "disk_wait_ms", "network_wait_ms"].map(
      (name) => [name, run.token_time?.[name] ?? null] as const,
    ),
    ["nodes", run.nodes.map(({ name }) => name).join(" + ")],
    ["lossy", String(run.lossy)],
    ["lost_workers", run.lost_workers.join(" + ")],
    ...Object.entries({ tag, commit, model, model_hash, prompt: run.prompt, text: run.text }),
    ...Object.entries(run.settings).map(([name, value]) => [`setting_${name}`, value] as const),
  ]);
}

/** A row for each run. The BOM tells Excel that it is UTF-8. */
export function formatCsv(runs: readonly Run[]): string {
  const rows = runs.map(rowOf);
  const columns = [...new Set(rows.flatMap((row) => [...row.keys()]))];
  const lines = [columns, ...rows.map((row) => columns.map((name) => row.get(name)))];
  return `\uFEFF${lines.map((line) => `${line.map(cell).join(",")}\r\n`).join("")}`;
}
