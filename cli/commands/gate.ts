import { styleText } from "node:util";
import type { Command } from "commander";
import { log } from "../../core/log.js";
import type { Finding, Verdict } from "../../lab/bench/results/records.js";
import { CHECKS } from "../../lab/gates/gate-file.js";
import { DEFAULT_GATE_REPEATS } from "../../lab/gates/suite.js";
import { gateModel } from "../../library/gate.js";
import { commaList } from "../../library/parsers.js";
import type { GateReport } from "../../library/types.js";
import { addLabFlags, type LabFlags, onTerminal } from "../bench-flags.js";
import { addEngineFlags } from "../engine-flags.js";
import { MODEL_HELP } from "../model-argument.js";
import { formatTable, printJson } from "../output.js";

const COLOURS = { pass: "green", inconclusive: "yellow", fail: "red" } as const;

/** A gate that passes is summed up in a line. Any other has a line for each finding that does not pass, worst first. */
function formatGates({ gates, skipped }: GateReport): string {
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

async function gate(model: string, file: string | undefined, flags: LabFlags): Promise<void> {
  const report = await onTerminal(flags, (options) => gateModel(model, { ...options, file }));
  const { verdict } = report;
  if (flags.json) printJson(report);
  else process.stdout.write(formatGates(report));
  if (verdict === "inconclusive") log.info("More --repeats, or a quieter machine, would narrow the intervals.");
  if (verdict === "fail" || (flags.strict && verdict !== "pass")) process.exitCode = 1;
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
