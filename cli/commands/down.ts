import type { Command } from "commander";
import { ownPromptCaches } from "../../coordinator/cluster/prompt-caches.js";
import { down } from "../../deploy/down.js";
import { selectHosts } from "../../deploy/hosts.js";
import { errorJson, reportFailures } from "../host-report.js";
import { formatTable, printJson } from "../output.js";
import { addSshFlags, openDialog, type SshFlags } from "../ssh-flags.js";

async function run(flags: SshFlags & { purge?: boolean }): Promise<void> {
  const { hosts } = await selectHosts(flags.cluster, flags.nodes);
  const outcomes = await down(hosts, openDialog(flags), flags.purge ?? false);
  if (flags.purge && !flags.nodes) for (const folder of (await ownPromptCaches()).values()) await folder.survey(true);
  const nodes = outcomes.map(({ name, value = "failed", error }) => ({ name, result: value, error: errorJson(error) }));
  const rows = nodes.map(({ name, result }) => [name, result]);
  if (flags.json) printJson({ nodes });
  else process.stdout.write(formatTable(["node", "result"], rows));
  reportFailures(outcomes);
}

export function register(program: Command): void {
  addSshFlags(program.command("down"))
    .description("stop the workers, so that they also stay off after a reboot")
    .option("--purge", "also remove what Titan put there: its program, keys, logs, experts and conversations")
    .addHelpText("after", "\nExamples:\n  titan down\n  titan down --nodes mini --purge")
    .action(run);
}
