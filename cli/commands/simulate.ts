import { existsSync } from "node:fs";
import { type Command, InvalidArgumentError, Option } from "commander";
import { connectCluster } from "../../coordinator/cluster/connect.js";
import { WIRE_MODES } from "../../coordinator/placement/facts.js";
import { type PaperCluster, paperCluster, withDescribed } from "../../coordinator/placement/paper-cluster.js";
import { writeFileAtomic } from "../../core/atomic-file.js";
import { log } from "../../core/log.js";
import { expandHome } from "../../core/paths.js";
import { parseBudget, parseSize } from "../../core/units.js";
import { cellText } from "../../lab/common/document.js";
import { renderHtml } from "../../lab/report/html.js";
import { renderMarkdown } from "../../lab/report/markdown.js";
import { parsePredictor, REPLAYED_KINDS, wantedBy } from "../../lab/traces/predictors.js";
import { readTraces } from "../../lab/traces/read-traces.js";
import { describeSimulation, reportSections, simulationTable } from "../../lab/traces/report.js";
import { PREFILL_MODES } from "../../lab/traces/select.js";
import { predictorsOf, type SimulateOptions, simulate } from "../../lab/traces/simulate.js";
import { PRESET_LAYER_MS, parseStorage, STORAGE_HELP } from "../../lab/traces/speeds.js";
import { REPLAYED_POLICIES, type Simulation } from "../../lab/traces/sweep.js";
import { MAX_EXPERTS, type Trace } from "../../lab/traces/trace.js";
import { checkOutputs } from "../../library/check-outputs.js";
import { ENGINE } from "../../library/options.js";
import { flagValue, integerIn, numberIn, oneOf } from "../../library/parsers.js";
import type { ModelLayout } from "../../models/layout.js";
import { peekLayout } from "../../models/peek.js";
import { readLayout } from "../../models/read-layout.js";
import { BACKEND_CHOICES } from "../../native/addon.js";
import { interruptSignal } from "../exit.js";
import { resolveModelArgument } from "../model-argument.js";
import { parseNodes } from "../node-flags.js";
import { formatTable, printable, printJson } from "../output.js";
import { addSelectionFlags, listOf, TRACES_HELP } from "../trace-flags.js";

const MAX_WORKERS = 64;

interface Flags extends SimulateOptions {
  model?: string;
  cluster?: string;
  nodes?: string[];
  paper?: boolean;
  output?: string[];
  json?: boolean;
}

const EXAMPLES = `
A flag that takes a list is an axis of the sweep, and every combination is replayed.

Examples:
  titan simulate traces --memory 25%,50%,75% --policy decay,lru,belady -o sweep.html
  titan simulate traces --capacity 16 --predictor none,lookahead,oracle --prefetch-width 4,8 --storage ssd,measured
  titan simulate traces --memory 30% --workers 0,1,3 --placement layers,striped`;

function parseOutput(text: string, earlier: string[] = []): string[] {
  if (/\.(json|html?|md)$/i.test(text)) return [...earlier, expandHome(text)];
  throw new InvalidArgumentError("End the name with .json, .html or .md.");
}

function render(path: string, simulation: Simulation): string {
  if (/\.json$/i.test(path)) return `${JSON.stringify(simulation, null, 2)}\n`;
  const report = {
    title: "Titan: simulation",
    subtitle: simulation.trace.source,
    sections: reportSections(simulation),
  };
  return /\.md$/i.test(path) ? renderMarkdown(report) : renderHtml(report);
}

const wantsCluster = ({ cluster, nodes, paper }: Flags): boolean => Boolean(cluster ?? nodes ?? paper);

/** The model that the user names, or else the trace's own where one is needed. Only measuring needs its weights. */
async function layoutOf({ model }: Trace, flags: Flags, signal: AbortSignal): Promise<ModelLayout | undefined> {
  const measures = flags.storage?.includes("measured");
  const own = (measures || wantsCluster(flags)) && existsSync(model?.path ?? "") ? model?.path : undefined;
  const spec = flags.model ?? own;
  if (spec === undefined) return undefined;
  return measures ? readLayout(await resolveModelArgument(spec, {}, signal)) : peekLayout(spec, { signal });
}

async function machinesOf(flags: Flags, signal: AbortSignal): Promise<PaperCluster | undefined> {
  if (!wantsCluster(flags)) return undefined;
  if (flags.paper) return paperCluster(flags.cluster, flags.nodes);
  const machines = withDescribed(await connectCluster({ clusterFile: flags.cluster, nodes: flags.nodes, signal }));
  for (const { error } of machines.cluster.absent) log.warn(`${error.message}; going on without it`);
  return machines;
}

async function run(paths: string[], flags: Flags): Promise<void> {
  const signal = interruptSignal();
  const trace = await readTraces(paths, wantedBy(predictorsOf(flags)));
  await checkOutputs(flags.output ?? [], [trace.source, ...paths, flags.cluster]);
  const layout = await layoutOf(trace, flags, signal);
  const machines = await machinesOf(flags, signal);
  const simulation = await simulate(trace, { ...flags, layout, machines, signal }).finally(() =>
    machines?.cluster.close(),
  );
  const { header, rows } = simulationTable(simulation, (simulation.results[0]?.families.length ?? 0) > 1);
  const table = formatTable(
    header,
    rows.map((row) => row.map(cellText)),
  );
  if (flags.json) printJson(simulation);
  else process.stdout.write(`${printable(describeSimulation(simulation))}\n\n${table}`);
  for (const path of flags.output ?? []) {
    await writeFileAtomic(path, render(path, simulation));
    log.info(`Wrote ${path}.`);
  }
}

export function register(program: Command): void {
  const workers = new Option("--workers <n,...>", "add n machines like the coordinator, on gigabit Ethernet");
  const command = program
    .command("simulate")
    .description("replay routing traces through the engine's cache, and predict hit rates and speed")
    .argument("<traces...>", TRACES_HELP)
    .option("--memory <size,...>", "memory for experts: 4GB, or a share (default: 25%,50%,75%)", listOf(parseBudget))
    .option("--capacity <n,...>", "slots for each layer, in place of one arena", listOf(integerIn(1, MAX_EXPERTS)))
    .option("--policy <name,...>", `${REPLAYED_POLICIES.join(", ")} (default: decay)`, listOf(oneOf(REPLAYED_POLICIES)))
    .option(
      "--predictor <name,...>",
      `${REPLAYED_KINDS.join(", ")}, or a fitted file; transition:2 guesses 2 layers ahead (default: none)`,
      listOf(parsePredictor),
    )
    .option(
      "--width, --prefetch-width <n,...>",
      "guesses to follow in each layer (default: auto)",
      listOf(ENGINE.prefetchWidth),
    )
    .option("--readers <n,...>", "reads under way at once on each node (default: 4)", listOf(ENGINE.readers))
    .option("--link, --storage <kind,...>", `${STORAGE_HELP} (default: ssd)`, listOf(parseStorage))
    .option("--layer-ms <ms>", `the compute of one layer (default: ${PRESET_LAYER_MS})`, numberIn(0, 1e6))
    .option("--warm", "keep the caches from one prompt to the next")
    .option(
      "--prefill <mode>",
      "replay a prompt in its recorded batches, as one batch, or by tokens (default: recorded)",
      oneOf(PREFILL_MODES),
    );
  addSelectionFlags(command)
    .option("--model <model>", "check the trace against this model, and take its sizes")
    .option("--expert-size <size>", "one expert's size, such as 3.5MB", flagValue(parseSize))
    .addOption(workers.argParser(listOf(integerIn(0, MAX_WORKERS))).conflicts(["cluster", "nodes", "paper"]))
    .option("--cluster <file>", "replay on the machines of a cluster file, at their measured or described speeds")
    .option("--nodes <a,b>", "use only these of its workers", parseNodes)
    .option("--paper", "take the machines from the cluster file's descriptions; reach none")
    .option("--placement <kind,...>", "auto, local, layers, striped, stages, or a plan file", listOf(ENGINE.placement))
    .option("--worker-memory <size>", "each worker's memory for experts", flagValue(parseBudget))
    .option("--wire <mode>", "exact or fast (default: fast)", oneOf(WIRE_MODES))
    .option("--threads <n>", "CPU threads, when measuring this machine", integerIn(1, 1024))
    .option("--backend <name>", "the back end, when measuring this machine", oneOf(BACKEND_CHOICES))
    .option("--page-cache", "read through the page cache, when measuring this machine")
    .option("-o, --output <file>", "also write a .json result, or a report with plots as .html or .md", parseOutput)
    .option("--json", "print JSON")
    .addHelpText("after", EXAMPLES)
    .action(run);
}
