import type { Command } from "commander";
import { writeFileAtomic } from "../../core/atomic-file.js";
import { TitanError } from "../../core/errors.js";
import { log } from "../../core/log.js";
import {
  type BenchOutcome,
  type BenchPlan,
  DEFAULT_REPEATS,
  describeBench,
  planBench,
  runBench,
} from "../../lab/bench/bench.js";
import { type BenchFile, loadBenchFile } from "../../lab/bench/bench-file.js";
import { leaderName } from "../../lab/bench/plan.js";
import { formatCsv } from "../../lab/bench/results/csv.js";
import { RESULTS_VERSION, recordsOf } from "../../lab/bench/results/records.js";
import { summarise } from "../../lab/bench/results/summary.js";
import { type Matrix, readAxis } from "../../lab/bench/settings.js";
import { cellLine, type Table } from "../../lab/common/document.js";
import { armsTable, workersTable } from "../../lab/report/tables.js";
import { checkOutputs } from "../../library/check-outputs.js";
import { ENGINE_SETTINGS, overruled, withLab } from "../../library/lab.js";
import { commaList } from "../../library/parsers.js";
import { addLabFlags, type LabFlags, onTerminal } from "../bench-flags.js";
import { addEngineFlags } from "../engine-flags.js";
import { MODEL_HELP } from "../model-argument.js";
import { formatTable, printable, printJson } from "../output.js";

interface Flags extends LabFlags {
  vary?: string[];
  url?: string[];
  csv?: string;
  micro: boolean;
  fresh?: boolean;
  dryRun?: boolean;
}

function readVaried(written: string): [string, string[]] {
  const [name = "", ...values] = written.split("=");
  try {
    return readAxis(name.trim(), commaList(values.join("=")), ENGINE_SETTINGS);
  } catch (error) {
    if (!(error instanceof TitanError)) throw error;
    const hint = values.length > 0 ? error.hint : "Write a setting and its values, such as memory=25%,50%.";
    throw new TitanError("invalid_input", `--vary ${name}: ${error.message}`, { hint });
  }
}

async function readRequest(path: string | undefined, flags: Flags): Promise<BenchFile> {
  const file = await overruled(
    path === undefined ? ({} as BenchFile) : await loadBenchFile(path, ENGINE_SETTINGS),
    flags,
  );
  const matrix: Matrix = {
    ...file.matrix,
    ...(flags.maxTokens && { length: [String(flags.maxTokens)] }),
    ...Object.fromEntries((flags.vary ?? []).map(readVaried)),
  };
  const urls = flags.url ? readAxis("url", flags.url, ENGINE_SETTINGS)[1] : [];
  const own = file.arms ?? (urls.length > 0 ? { titan: {} } : {});
  return { ...file, matrix, arms: { ...own, ...Object.fromEntries(urls.map((url) => [url, { url }])) } };
}

function printPlan({ arms }: BenchPlan, json: boolean | undefined): void {
  const rows = arms.map(({ arm, cases, repeats }) => ({
    arm: arm.label,
    nodes: arm.settings.url ? [arm.settings.url] : [leaderName(arm), ...arm.workers.map(({ name }) => name)],
    runs: cases.length * repeats,
  }));
  if (json) printJson({ version: RESULTS_VERSION, arms: rows });
  else
    process.stdout.write(
      formatTable(
        ["Arm", "Nodes", "Runs"],
        rows.map(({ arm, nodes, runs }) => [arm, nodes.join(", "), runs]),
      ),
    );
}

function printOutcome({ path, records, failures }: BenchOutcome, json: boolean | undefined): void {
  const runs = recordsOf(records, "run");
  const [arms, workers] = [summarise(runs), recordsOf(records, "micro")];
  const failed = [...failures].map(([arm, { message }]) => ({ arm, message }));
  const format = ({ header, rows }: Table): string[] =>
    rows.length > 0
      ? [
          formatTable(
            header,
            rows.map((row) => row.map(cellLine)),
          ),
        ]
      : [];
  if (json) printJson({ version: RESULTS_VERSION, file: path, arms, workers, failures: failed, results: runs });
  else process.stdout.write([...format(armsTable(arms)), ...format(workersTable(workers))].join("\n"));
  const marked = arms.reduce((count, arm) => count + arm.marked_runs, 0);
  if (marked > 0) log.warn(`${marked} runs lost a worker: they are marked in the file, and left out of these figures`);
  if (runs.length > 0) log.info(`For charts, run: titan report ${path}`);
}

async function bench(model: string, path: string | undefined, flags: Flags): Promise<void> {
  const asked = await describeBench(await readRequest(path, flags), flags.tag);
  await checkOutputs([flags.output, flags.csv], [model, path, flags.workload]);
  const outcome = await onTerminal(flags, (options) =>
    withLab(model, options, async (lab) => {
      const plan = await planBench(lab, asked);
      return flags.dryRun ? printPlan(plan, flags.json) : runBench(lab, asked, plan, flags);
    }),
  );
  if (!outcome) return;
  const runs = recordsOf(outcome.records, "run");
  if (flags.csv) await writeFileAtomic(flags.csv, formatCsv(runs));
  printOutcome(outcome, flags.json);
  const [arm, error] = [...outcome.failures][0] ?? [];
  if (!error) return;
  const more = outcome.failures.size > 1 ? ` (and ${outcome.failures.size - 1} more arms failed)` : "";
  throw new TitanError(runs.length > 0 ? "unavailable" : error.code, printable(`${arm}: ${error.message}${more}`), {
    hint: error.hint,
  });
}

export function register(program: Command): void {
  const collect = (text: string, all: string[] = []): string[] => [...all, text];
  const command = program
    .command("bench")
    .description("time a model over a matrix of settings, on the cluster")
    .argument("<model>", MODEL_HELP)
    .argument("[file]", "a bench file with a matrix, or a workload")
    .option(
      "--vary <setting=a,b>",
      "an axis: nodes, leader, start, concurrency, family, split, length, model, or any engine flag; may be repeated",
      collect,
    )
    .option("--url <url>", "also time this OpenAI-compatible server; may be repeated", collect)
    .option("-o, --output <file>", "the JSON Lines file to add to (default: bench-ID.jsonl)")
    .option("--csv <file>", "also write the runs as CSV")
    .option("--no-micro", "skip the workers' micro-benchmarks")
    .option("--fresh", "start again, even if the file has an unfinished run of this command")
    .option("--dry-run", "list the arms, and run nothing")
    .option("--json", "print the summary and the runs as one object");
  addEngineFlags(addLabFlags(command, { repeats: DEFAULT_REPEATS, prompts: "6 of Titan's, or all of yours" }))
    .addHelpText(
      "after",
      "\nExample:\n  titan bench model.gguf --placement striped --vary nodes=1,2,3 --vary memory=25%,50% -o results.jsonl",
    )
    .action(bench);
}
