import type { Command } from "commander";
import { type DeployChoices, deployModel } from "../../library/deploy.js";
import { parseRate } from "../../library/rate.js";
import { addClusterFlags, concurrencyOption } from "../cluster-flags.js";
import { formatDeploy, formatFailures } from "../deploy-report.js";
import { interruptSignal } from "../exit.js";
import { MODEL_HELP, terminalOptions } from "../model-argument.js";
import { printable, printJson } from "../output.js";

const EXAMPLES = `
Shares are those that \`titan run\` uses with the same flags. Run it again to resume.

Examples:
  titan deploy mlx-community/Qwen3-30B-A3B-Instruct-2507-4bit --bwlimit 50MB/s
  titan deploy model.gguf --placement striped --verify --prune
  titan deploy model.gguf --full --nodes studio`;

async function deploy(model: string, flags: DeployChoices & { json?: boolean }): Promise<void> {
  const report = await deployModel(model, { ...flags, ...terminalOptions(flags, interruptSignal()) });
  const { placement, reason, nodes } = report;
  if (flags.json) printJson(report);
  else {
    if (placement) process.stdout.write(`placement: ${placement}. ${printable(reason ?? "")}\n`);
    process.stdout.write(formatDeploy(nodes, report.dry_run));
    if (placement === "local" && !flags.full) {
      process.stderr.write("No worker needs experts. To send some anyway, add --placement striped or --full.\n");
    }
  }
  process.stderr.write(formatFailures(nodes));
  if (nodes.some(({ error }) => error)) process.exitCode = 1;
}

export function register(program: Command): void {
  const command = program
    .command("deploy")
    .description("send each worker the experts of its share that it lacks")
    .argument("<model>", MODEL_HELP)
    .option("--dry-run", "say what would be sent and removed, and change nothing on the workers")
    .option("--bwlimit <rate>", "the most to send to all workers together, such as 50MB/s or 400Mbit/s", parseRate)
    .option("--verify", "hash every expert again on both sides, and replace the damaged ones")
    .option("--prune", "first remove other models, and experts outside the share, unless they are in use")
    .option("--full", "also give each worker the whole model, so that it can run it alone")
    .addOption(concurrencyOption())
    .option("-y, --yes", "do not ask before downloading more than 20 GB")
    .option("--json", "print the result as JSON");
  addClusterFlags(command).addHelpText("after", EXAMPLES).action(deploy);
}
