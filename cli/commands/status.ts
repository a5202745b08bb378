import type { Command } from "commander";
import { loadClusterConfig } from "../../coordinator/cluster/config.js";
import { formatBytes, formatDuration } from "../../core/units.js";
import { realWorkers } from "../../deploy/hosts.js";
import { type WorkerStatus, workerStatuses } from "../../deploy/status.js";
import { errorJson, reportFailures } from "../host-report.js";
import { addNodeFlags, type NodeFlags } from "../node-flags.js";
import { formatTable, printJson } from "../output.js";

const HEADER = ["node", "state", "address", "version", "back end", "memory", "store", "up", "used by"];

function toJson({ name, state, address, hello, statistics, error }: WorkerStatus): object {
  return {
    name,
    state,
    address: address ?? null,
    node_id: hello?.nodeId ?? null,
    instance_id: hello?.instanceId ?? null,
    version: hello?.titanVersion ?? null,
    backend: hello?.backend ?? null,
    budget_bytes: hello?.budgetBytes ?? null,
    held_bytes: hello?.heldBytes ?? null,
    free_disk_bytes: hello?.freeDiskBytes ?? null,
    store_bytes: statistics?.storeBytes ?? null,
    uptime_ms: statistics?.uptimeMs ?? null,
    holds:
      statistics?.holds.map(({ coordinator, model, bytes, active }) => ({ coordinator, model, bytes, active })) ?? [],
    error: errorJson(error),
  };
}

function toRow({ name, state, address = "", hello, statistics }: WorkerStatus): string[] {
  if (!hello || !statistics) return [name, state, address, hello?.titanVersion ?? ""];
  const users = statistics.holds.flatMap(({ active, coordinator, model }) =>
    active ? `${coordinator} (${model})` : [],
  );
  return [
    ...[name, state, address, hello.titanVersion, hello.backend],
    `${formatBytes(hello.heldBytes)} of ${formatBytes(hello.budgetBytes)}`,
    formatBytes(statistics.storeBytes),
    formatDuration(statistics.uptimeMs),
    users.join(", "),
  ];
}

async function run(flags: NodeFlags): Promise<void> {
  const statuses = await workerStatuses(realWorkers(await loadClusterConfig(flags.cluster), flags.nodes));
  if (flags.json) printJson({ nodes: statuses.map(toJson) });
  else if (statuses.length > 0) process.stdout.write(formatTable(HEADER, statuses.map(toRow)));
  else process.stdout.write("There are no workers, so models run on this machine. Add some with: titan init\n");
  reportFailures(statuses);
}

export function register(program: Command): void {
  addNodeFlags(program.command("status"))
    .description("show each worker's state, memory and store")
    .addHelpText(
      "after",
      "\nIt exits with 1 if a worker cannot be used.\n\nExample:\n  titan status --nodes studio --json",
    )
    .action(run);
}
