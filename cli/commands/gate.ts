import { styleText } from "node:util";
import type { Command } from "commander";
import { lossMarks } from "../../coordinator/inference/options.js";
import { writeFileAtomic } from "../../core/atomic-file.js";
import { TitanError } from "../../core/errors.js";
import { log } from "../../core/log.js";
import { DEFAULT_SEED } from "../../lab/bench/bench.js";
import {
  type Finding,
  type GateRecord,
  RESULTS_VERSION,
  recordsOf,
  type Verdict,
} from "../../lab/bench/results/records.js";
import { summarise } from "../../lab/bench/results/summary.js";
import { CHECKS, type GateFile, loadGateFile } from "../../lab/gates/gate-file.js";
import { worst } from "../../lab/gates/judge.js";
import { formatJunit } from "../../lab/gates/junit.js";
import { runSuite, type SuiteOutcome } from "../../lab/gates/run-suite.js";
import { DEFAULT_GATE_REPEATS, describeSuite } from "../../lab/gates/suite.js";
import { checkOutputs } from "../../library/check-outputs.js";
import { commaList } from "../../library/parsers.js";
import { addLabFlags, ENGINE_SETTINGS, type LabFlags, overruled, withLab } from "../bench-flags.js";
import { addEngineFlags } from "../engine-flags.js";
import { MODEL_HELP } from "../model-argument.js";
import { formatTable, printJson } from "../output.js";

interface Flags extends LabFlags {
  only?: string[];
  baseline?: string;
  junit?: string;
  strict?: boolean;
}

const COLOURS = { pass: "green", inconclusive: "yellow", fail: "red" } as const;

/** A gate that passes is summed up in a line. Any other has a line for each finding that does not pass, worst first. */
function formatGates(gates: GateRecord[], skipped: SuiteOutcome["skipped"]): string {
  const rows = gates.flatMap(({ name, verdict, summary, findings }) => {
    const faults = ["fail", "inconclusive"].flatMap((bad) => findings.filter((finding) => finding.verdict === bad));
    const lines: Finding[] = faults.length > 0 ? faults : summary.split(". ").map((text) => ({ verdict, text }));
    return lines.map((line, at) => [at ? "" : name, line.verdict, line.node ?? "", line.text]);
  });
  const all = [
    ["Gate", "Verdict", "Node", "Finding"],
    ...rows,
    ...skipped.map(({ name, reason }) => [name, "skipped", "", reason]),
  ];
  const [header = [], ...body] = rows.some(([, , node]) => node) ? all : all.map((row) => row.toSpliced(2, 1));
  const table = formatTable(header, body);
  const paint = (word: string): string => styleText(COLOURS[word as Verdict], word);
  return process.stdout.hasColors?.() ? table.replace(/(?<= {2})(pass|inconclusive|fail)(?= {2})/g, paint) : table;
}

async function gate(model: string, path: string | undefined, flags: Flags): Promise<void> {
  if (flags.stock) {
    throw new TitanError("invalid_input", "the gates compare Titan with --stock, so they cannot take that flag", {
      hint: "Leave it out.",
    });
  }
  const file = await overruled(
    path === undefined ? ({} as GateFile) : await loadGateFile(path, ENGINE_SETTINGS),
    flags,
  );
  const { baseline = file.baseline, maxTokens: length = file.length, strict = false } = flags;
  const suite = await describeSuite({ ...file, baseline, length }, flags.only);
  await checkOutputs([flags.output, flags.junit], [model, path, flags.workload, baseline]);
  const labels = { tag: flags.tag, seed: file.seed ?? DEFAULT_SEED };
  const { records, skipped } = await withLab(model, flags, (lab) => runSuite(lab, suite, labels, flags.output));

  const gates = recordsOf(records, "gate");
  const verdict = worst(gates.map((judged) => judged.verdict));
  if (flags.junit) await writeFileAtomic(flags.junit, formatJunit(gates, skipped, strict));
  if (flags.json) {
    const brief = gates.map(({ name, verdict, summary, findings }) => ({ name, verdict, summary, findings }));
    const arms = summarise(recordsOf(records, "run"));
    printJson({
      version: RESULTS_VERSION,
      verdict,
      ...lossMarks(flags),
      gates: brief,
      skipped,
      arms,
      provenance: gates[0]?.provenance,
    });
  } else process.stdout.write(formatGates(gates, skipped));
  if (verdict === "inconclusive") log.info("More --repeats, or a quieter machine, would narrow the intervals.");
  if (verdict === "fail" || (strict && verdict !== "pass")) process.exitCode = 1;
}

export function register(program: Command): void {
  const command = program
    .command("gate")
    .description("check that the output is right and the speed as expected; exits 1 if a gate fails")
    .argument("<model>", MODEL_HELP)
    .argument("[file]", "gates declared in YAML (default: the built-in suite)")
    .option("--only <a,b>", `run only these gates; the suite has ${CHECKS.join(", ")}`, commaList)
    .option("--baseline <file>", "earlier results to judge against, in place of the planner's prediction")
    .option("-o, --output <file>", "add the runs and verdicts to this JSON Lines file, for a report or a baseline")
    .option("--junit <file>", "write the verdicts as JUnit XML")
    .option("--strict", "exit 1 for an inconclusive gate too")
    .option("--json", "print the verdicts as one object");
  addEngineFlags(
    addLabFlags(command, { repeats: DEFAULT_GATE_REPEATS, prompts: "Titan's own, or all of yours that are held out" }),
  )
    .addHelpText(
      "after",
      "\nExample:\n  titan gate model.gguf --baseline before.jsonl -o after.jsonl --junit gates.xml",
    )
    .action(gate);
}
