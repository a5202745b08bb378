import type { Command } from "commander";
import { connectCluster } from "../../coordinator/cluster/connect.js";
import { previewPlacement } from "../../coordinator/inference/load.js";
import { DEFAULT_PROMPT_TOKENS } from "../../coordinator/placement/facts.js";
import { paperCluster, withDescribed } from "../../coordinator/placement/paper-cluster.js";
import { checkReplaceable, formatPlanFile } from "../../coordinator/placement/plan-file.js";
import { writeFileAtomic } from "../../core/atomic-file.js";
import { log } from "../../core/log.js";
import { expandHome } from "../../core/paths.js";
import { placeByRouting } from "../../lab/traces/place-by-routing.js";
import { readTraces } from "../../lab/traces/read-traces.js";
import { matchModel } from "../../lab/traces/trace.js";
import { integerIn } from "../../library/parsers.js";
import { peekLayout } from "../../models/peek.js";
import { addClusterFlags, type ClusterFlags, concurrencyOption, connectOptions } from "../cluster-flags.js";
import { interruptSignal } from "../exit.js";
import { MODEL_HELP } from "../model-argument.js";
import { printJson } from "../output.js";
import { formatPlanReport, planReport } from "../plan-report.js";
import { formatRouting } from "../trace-report.js";

interface PlanFlags extends ClusterFlags {
  paper?: boolean;
  traces?: string[];
  concurrency?: number;
  type?: string;
  output?: string;
  json?: boolean;
}

const EXAMPLES = `
Reads only the model's header: it downloads no weights and sends no experts.

Examples:
  titan plan model.gguf
  titan plan mlx-community/Qwen3-30B-A3B-Instruct-2507-4bit --paper --cluster wishlist.yaml
  titan plan model.gguf --placement striped --replicas 1 -o plan.yaml`;

async function plan(spec: string, flags: PlanFlags): Promise<void> {
  const signal = interruptSignal();
  const output = flags.output === undefined ? undefined : expandHome(flags.output);
  if (output !== undefined) await checkReplaceable(output);
  const layout = await peekLayout(spec, { type: flags.type, signal });
  const trace = flags.traces && matchModel(await readTraces(flags.traces), layout);
  const { cluster, described } = flags.paper
    ? await paperCluster(flags.cluster, flags.nodes)
    : withDescribed(await connectCluster(connectOptions(flags, signal)));
  try {
    for (const { error } of cluster.absent) log.warn([error.message, error.hint].filter(Boolean).join(". "));
    const planned = await previewPlacement(layout, cluster, {
      ...flags,
      described,
      sequences: flags.concurrency,
      measure: "afresh",
      remember: false,
      signal,
    });
    const { placed = planned, routing } = trace
      ? await placeByRouting(layout, planned, trace, { ...flags, signal })
      : {};
    if (output !== undefined) {
      await writeFileAtomic(output, formatPlanFile(layout, placed));
      log.info(`Wrote ${output}. Pass it to \`titan run\` or \`titan deploy\` as --placement.`);
    }
    const report = planReport(layout, placed, cluster.absent);
    if (flags.json) printJson({ ...report, routing });
    else process.stdout.write(formatPlanReport(report) + (routing ? formatRouting(routing) : ""));
  } finally {
    await cluster.close();
  }
}

export function register(program: Command): void {
  const command = program
    .command("plan")
    .description("show where a model's experts would go, how fast it would run, and why")
    .argument("<model>", MODEL_HELP);
  const paper = command.createOption("--paper", "take the machines from the cluster file's descriptions; reach none");
  addClusterFlags(command)
    .addOption(paper.conflicts("localWorkers"))
    .addOption(concurrencyOption())
    .option("--type <type>", "the same as :quant: the GGUF to pick, or the type to convert to")
    .option(
      "--prompt-tokens <n>",
      `predict for a prompt of this length (default: ${DEFAULT_PROMPT_TOKENS})`,
      integerIn(1, 2 ** 24),
    )
    .option(
      "--traces <path>",
      "size shares and caches, and group experts, by this routing; may be repeated",
      (path, earlier: string[] = []) => [...earlier, path],
    )
    .option("-o, --output <file>", "also write the plan to a file that --placement reads")
    .option("--json", "print JSON")
    .addHelpText("after", EXAMPLES)
    .action(plan);
}
