import type { Command } from "commander";
import { loadClusterConfig, selectWorkers } from "../../coordinator/cluster/config.js";
import { doctor } from "../../deploy/doctor/doctor.js";
import type { NodeReport } from "../../deploy/doctor/finding.js";
import { hostsOf } from "../../deploy/hosts.js";
import { printable, printJson } from "../output.js";
import { addSshFlags, openDialog, type SshFlags } from "../ssh-flags.js";

function format({ name, findings }: NodeReport): string {
  const lines = findings.flatMap(({ check, verdict, detail, fix }) => [
    `  ${verdict.padEnd(4)}  ${check.padEnd(13)}  ${detail}`,
    ...(fix ? [`${"fix:".padStart(21)}  ${fix}`] : []),
  ]);
  return `${[name, ...lines].map(printable).join("\n")}\n`;
}

function toJson({ name, findings }: NodeReport): object {
  return { name, checks: findings.map(({ fix = null, ...finding }) => ({ ...finding, fix })) };
}

async function run(flags: SshFlags & { ssh: boolean }): Promise<void> {
  const config = await loadClusterConfig(flags.cluster);
  if (!config) selectWorkers(config, flags.nodes);
  const hosts = config ? hostsOf(config, flags.nodes) : [];
  const reports = await doctor(config, hosts, flags.ssh ? openDialog(flags) : undefined);
  if (flags.json) printJson({ nodes: reports.map(toJson) });
  else process.stdout.write(reports.map(format).join("\n"));
  if (reports.some(({ findings }) => findings.some(({ verdict }) => verdict === "fail"))) process.exitCode = 1;
}

export function register(program: Command): void {
  addSshFlags(program.command("doctor"))
    .description("check this machine and each node, and print the fix for what is wrong")
    .option("--no-ssh", "log in nowhere: check only what the workers say, and their links")
    .addHelpText("after", "\nIt exits with 1 if a check fails.\n\nExample:\n  titan doctor --nodes studio")
    .action(run);
}
