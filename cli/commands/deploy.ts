import type { Command } from "commander";
import { loadClusterConfig, selectWorkers } from "../../coordinator/cluster/config.js";
import { connectCluster } from "../../coordinator/cluster/connect.js";
import { Throttle } from "../../coordinator/cluster/transfer/throttle.js";
import { previewPlacement } from "../../coordinator/inference/load.js";
import { syncCluster } from "../../coordinator/inference/sync-cluster.js";
import { TitanError } from "../../core/errors.js";
import { sum } from "../../core/statistics.js";
import { parseRate } from "../../library/rate.js";
import { readLayout } from "../../models/read-layout.js";
import { addClusterFlags, type ClusterFlags, concurrencyOption, connectOptions } from "../cluster-flags.js";
import { formatDeploy, formatFailures, nodeReports } from "../deploy-report.js";
import { interruptSignal } from "../exit.js";
import { MODEL_HELP, type ModelFlags, resolveModelArgument } from "../model-argument.js";
import { printable, printJson } from "../output.js";
import { showProgress } from "../progress.js";

const EXAMPLES = `
Shares are those that \`titan run\` uses with the same flags. Run it again to resume.

Examples:
  titan deploy mlx-community/Qwen3-30B-A3B-Instruct-2507-4bit --bwlimit 50MB/s
  titan deploy model.gguf --placement striped --verify --prune
  titan deploy model.gguf --full --nodes studio`;

interface Flags extends ClusterFlags, ModelFlags {
  concurrency?: number;
  dryRun?: boolean;
  bwlimit?: number;
  verify?: boolean;
  prune?: boolean;
  full?: boolean;
  json?: boolean;
}

/** Before a model is downloaded for nothing. */
async function requireWorkers({ localWorkers, cluster, nodes }: Flags): Promise<void> {
  if ((localWorkers ?? selectWorkers(await loadClusterConfig(cluster), nodes).length) > 0) return;
  throw new TitanError("invalid_input", "there are no workers to deploy to", {
    hint: "Add some with `titan init`, or name a cluster file with --cluster.",
  });
}

async function deploy(model: string, flags: Flags): Promise<void> {
  const { dryRun = false, bwlimit, verify, prune, full } = flags;
  const signal = interruptSignal();
  await requireWorkers(flags);
  const path = await resolveModelArgument(model, flags, signal);
  const layout = await readLayout(path);
  const cluster = await connectCluster(connectOptions(flags, signal));
  try {
    const plan =
      cluster.workers.length > 0 &&
      (await previewPlacement(layout, cluster, {
        ...flags,
        sequences: flags.concurrency,
        remember: !dryRun,
        signal,
      }));
    const throttle = bwlimit ? new Throttle(bwlimit) : undefined;
    const options = { dryRun, verify, prune, full, throttle, signal, onProgress: showProgress() };
    const nodes = nodeReports(plan ? await syncCluster(cluster.workers, layout, plan, options) : [], cluster.absent);
    if (flags.json) {
      printJson({
        model: path,
        placement: plan ? plan.kind : null,
        reason: plan ? plan.reason : null,
        dry_run: dryRun,
        sent_bytes: sum(nodes.map((node) => node.sent_bytes)),
        nodes,
      });
    } else {
      if (plan) process.stdout.write(`placement: ${plan.kind}. ${printable(plan.reason)}\n`);
      process.stdout.write(formatDeploy(nodes, dryRun));
      if (plan && plan.kind === "local" && !full) {
        process.stderr.write("No worker needs experts. To send some anyway, add --placement striped or --full.\n");
      }
    }
    process.stderr.write(formatFailures(nodes));
    if (nodes.some(({ error }) => error)) process.exitCode = 1;
  } finally {
    await cluster.close();
  }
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
