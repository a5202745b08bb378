import type { Cluster } from "../coordinator/cluster/connect.js";
import type { Deployed } from "../coordinator/inference/sync-cluster.js";
import type { TitanError } from "../core/errors.js";
import { withHint } from "../core/errors.js";
import { formatBytes } from "../core/units.js";
import { formatTable, printable } from "./output.js";

/** One worker in `titan deploy --json`. In a dry run, the counts say what would happen. */
export interface NodeReport {
  name: string;
  status: "ok" | "failed" | "drained";
  store: string | null;
  experts: number;
  bytes: number;
  sent_experts: number;
  /** With those of the whole model. */
  sent_bytes: number;
  damaged_experts: number;
  pruned_experts: number;
  pruned_bytes: number;
  /** Left by --prune because a coordinator is using them. */
  in_use_experts: number;
  transfer_ms: number;
  full_path: string | null;
  error: { code: string; message: string; hint: string | null } | null;
}

function nodeReport(name: string, { worker, share, full, error }: Partial<Deployed>): NodeReport {
  return {
    name,
    status: error ? "failed" : "ok",
    store: worker?.hello.storePath ?? null,
    experts: share?.experts ?? 0,
    bytes: share?.bytes ?? 0,
    sent_experts: share?.sentExperts ?? 0,
    sent_bytes: (share?.sentBytes ?? 0) + (full?.sentBytes ?? 0),
    damaged_experts: share?.damagedExperts ?? 0,
    pruned_experts: share?.pruned.records ?? 0,
    pruned_bytes: share?.pruned.bytes ?? 0,
    in_use_experts: share?.pruned.inUse ?? 0,
    transfer_ms: Math.round((share?.transferMs ?? 0) + (full?.transferMs ?? 0)),
    full_path: full?.path ?? null,
    error: error ? errorReport(error) : null,
  };
}

function errorReport({ code, message, hint }: TitanError): NodeReport["error"] {
  return { code, message, hint: hint ?? null };
}

export function nodeReports(deployed: Deployed[], absent: Cluster["absent"]): NodeReport[] {
  return [
    ...deployed.map((result) => nodeReport(result.worker.name, result)),
    ...absent.map(({ name, error, drained }): NodeReport => {
      return drained ? { ...nodeReport(name, {}), status: "drained" } : nodeReport(name, { error });
    }),
  ];
}

function notes(node: NodeReport, dryRun: boolean): string {
  if (node.status !== "ok") return node.status;
  const said = [
    node.damaged_experts > 0 && `${node.damaged_experts} damaged${dryRun ? "" : ", repaired"}`,
    node.pruned_bytes > 0 && `${formatBytes(node.pruned_bytes)} ${dryRun ? "to prune" : "pruned"}`,
    node.in_use_experts > 0 && `${node.in_use_experts} in use, not pruned`,
    node.full_path && `whole model: ${node.full_path}`,
  ].filter(Boolean);
  if (said.length > 0 || node.sent_bytes > 0) return said.join("; ");
  return node.experts > 0 ? "up to date" : "no share";
}

export function formatDeploy(nodes: NodeReport[], dryRun: boolean): string {
  const rows = nodes.map((node) => {
    const rate = node.transfer_ms > 0 ? `${formatBytes((1000 * node.sent_bytes) / node.transfer_ms)}/s` : "-";
    const amounts = [node.experts, formatBytes(node.bytes), formatBytes(node.sent_bytes), rate];
    return [node.name, ...amounts.map((amount) => (node.status === "ok" ? amount : "-")), notes(node, dryRun)];
  });
  return formatTable(["WORKER", "EXPERTS", "SHARE", dryRun ? "TO SEND" : "SENT", "RATE", "NOTE"], rows);
}

export function formatFailures(nodes: NodeReport[]): string {
  return nodes
    .flatMap(({ error }) => error ?? [])
    .map(({ message, hint }) => `error: ${withHint(printable(message), hint && printable(hint))}\n`)
    .join("");
}
