import { existsSync } from "node:fs";
import { type Command, InvalidArgumentError } from "commander";
import { TitanError } from "../../core/errors.js";
import { log } from "../../core/log.js";
import { expandHome } from "../../core/paths.js";
import { fitAndJudge } from "../../lab/traces/fit.js";
import { parsePredictor } from "../../lab/traces/predictors.js";
import { readTraces } from "../../lab/traces/read-traces.js";
import { type Selection, select } from "../../lab/traces/select.js";
import { traceStats } from "../../lab/traces/stats.js";
import { MAX_EXPERTS } from "../../lab/traces/trace.js";
import { checkOutputs } from "../../library/check-outputs.js";
import { flagValue, integerIn } from "../../library/parsers.js";
import {
  type FittedKind,
  isFittedKind,
  isPredictorFile,
  MAX_DEPTH,
  writePredictorFile,
} from "../../models/routing/predictor-file.js";
import { printJson } from "../output.js";
import { addCollectCommand } from "../trace-collect.js";
import { addSelectionFlags, listOf, TRACES_HELP } from "../trace-flags.js";
import { formatFit, formatStats } from "../trace-report.js";

interface FitFlags {
  predictor?: { kind: FittedKind; depth: number };
  at?: number[];
  output: string;
  json?: boolean;
}

async function stats(paths: string[], flags: Selection & { json?: boolean }): Promise<void> {
  const result = traceStats(select(await readTraces(paths), flags));
  if (flags.json) printJson(result);
  else process.stdout.write(formatStats(result));
}

function parseFitted(text: string): FitFlags["predictor"] {
  const choice = flagValue(parsePredictor)(text);
  if ("kind" in choice && isFittedKind(choice.kind)) return { kind: choice.kind, depth: choice.depth };
  throw new InvalidArgumentError("Only transition and probe are fitted. The others are reported beside them.");
}

async function fit(paths: string[], flags: FitFlags): Promise<void> {
  const file = expandHome(flags.output);
  if (existsSync(file) && !(await isPredictorFile(file))) {
    throw new TitanError("invalid_input", `${file} exists, and is not a predictor`, {
      hint: "Name another file with -o.",
    });
  }
  await checkOutputs([file], []);
  const trace = await readTraces(paths, { probs: true, guesses: true });
  const { fitted, report } = await fitAndJudge(trace, { choice: flags.predictor, widths: flags.at });
  await writePredictorFile(file, fitted);
  if (flags.json) printJson({ ...report, file });
  else process.stdout.write(formatFit(report));
  log.info(`Wrote ${file}. Pass it to run, serve, bench or simulate as --predictor.`);
}

export function register(program: Command): void {
  const trace = program
    .command("trace")
    .description("record a model's routing, describe it, and fit predictors to it")
    .addHelpText("after", "\nExample:\n  titan trace collect model.gguf -o traces && titan trace stats traces");
  addCollectCommand(trace);
  addSelectionFlags(trace.command("stats"))
    .description("show skew, reuse and drift by layer")
    .argument("<traces...>", TRACES_HELP)
    .option("--json", "print JSON")
    .addHelpText("after", "\nExample:\n  titan trace stats traces --phase decode")
    .action(stats);
  trace
    .command("fit")
    .description("train a predictor on the fit split, and compare predictors on the held-out split")
    .argument("<traces...>", TRACES_HELP)
    .option(
      "--predictor <kind>",
      `probe or transition, with :D to guess D layers ahead, up to ${MAX_DEPTH} (default: probe, if the trace has probs)`,
      parseFitted,
    )
    .option("-m, --at <m,...>", "judge the first m guesses (default: k/2, k and 2k)", listOf(integerIn(1, MAX_EXPERTS)))
    .option("-o, --output <file>", "where to write", "predictor.npz")
    .option("--json", "print JSON, with every predictor by family and layer")
    .addHelpText("after", "\nExample:\n  titan trace fit traces --predictor transition:2 -o predictor.npz")
    .action(fit);
}
