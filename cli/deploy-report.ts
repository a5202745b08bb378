import { withHint } from "../core/errors.js";
import { formatBytes } from "../core/units.js";
import type { DeployedNodeReport } from "../library/types.js";
import { formatTable, printable } from "./output.js";

function notes(node: DeployedNodeReport, dryRun: boolean): string {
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

export function formatDeploy(nodes: DeployedNodeReport[], dryRun: boolean): string {
  const rows = nodes.map((node) => {
    const rate = node.transfer_ms > 0 ? `${formatBytes((1000 * node.sent_bytes) / node.transfer_ms)}/s` : "-";
    const amounts = [node.experts, formatBytes(node.bytes), formatBytes(node.sent_bytes), rate];
    return [node.name, ...amounts.map((amount) => (node.status === "ok" ? amount : "-")), notes(node, dryRun)];
  });
  return formatTable(["WORKER", "EXPERTS", "SHARE", dryRun ? "TO SEND" : "SENT", "RATE", "NOTE"], rows);
}

export function formatFailures(nodes: DeployedNodeReport[]): string {
  return nodes
    .flatMap(({ error }) => error ?? [])
    .map(({ message, hint }) => `error: ${withHint(printable(message), hint && printable(hint))}\n`)
    .join("");
}
