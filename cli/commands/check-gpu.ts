import { resolve } from "node:path";
import { type Command, InvalidArgumentError } from "commander";
import { writeFileAtomic } from "../../core/atomic-file.js";
import { TitanError } from "../../core/errors.js";
import { log } from "../../core/log.js";
import { expandHome } from "../../core/paths.js";
import { parseDuration } from "../../core/units.js";
import { checkGpu, type GpuReport } from "../../lab/gpu-check/check.js";
import { MODELS } from "../../lab/gpu-check/tasks.js";
import { checkOutputs } from "../../library/check-outputs.js";
import { commaList, flagValue, integerIn, oneOf } from "../../library/parsers.js";
import { QWEN3_30B_SHAPE } from "../../models/generated/generate.js";
import { BACKEND_CHOICES, type BackendChoice } from "../../native/addon.js";
import { interruptSignal } from "../exit.js";
import { formatGpuReport } from "../gpu-report.js";
import { printJson } from "../output.js";

/** A driver may compile its kernels for minutes on first use. */
const DEFAULT_TIMEOUT_MS = 10 * 60_000;
const MAX_TIMEOUT_MS = 24 * 3600_000;
/** One for each stage. */
const MIN_LAYERS = 3;

interface Flags {
  backend?: BackendChoice;
  models?: string[];
  layers: number;
  speed: boolean;
  threads?: number;
  timeout?: number;
  output: string;
  json?: boolean;
}

const HELP = `
It downloads nothing: it generates small models, and for the speeds one of 2 GB, and removes them afterwards.
The report names no user, host or home folder. It exits with 1 if a check fails.

Examples:
  titan check-gpu
  titan check-gpu --models gpt-oss,q4_k --no-speed -o report.json`;

function parseModels(text: string): string[] {
  return [...new Set(commaList(text).map(oneOf([...Object.keys(MODELS), "none"])))].filter((name) => name !== "none");
}

function parseTimeout(text: string): number {
  const timeoutMs = flagValue(parseDuration)(text);
  if (timeoutMs > 0 && timeoutMs <= MAX_TIMEOUT_MS) return timeoutMs;
  throw new InvalidArgumentError("Give a time above 0, and of at most 24 h.");
}

async function run(flags: Flags): Promise<void> {
  const { backend = "auto", models = Object.keys(MODELS), layers, timeout = DEFAULT_TIMEOUT_MS } = flags;
  if (models.length === 0 && !flags.speed) {
    throw new TitanError("invalid_input", "nothing is left to check", { hint: "Name a model, or drop --no-speed." });
  }
  const file = resolve(expandHome(flags.output));
  await checkOutputs([file], []);
  const save = (report: GpuReport): Promise<void> => writeFileAtomic(file, `${JSON.stringify(report, null, 2)}\n`);
  const report = await checkGpu({
    backend,
    models,
    timed: flags.speed ? { ...QWEN3_30B_SHAPE, layers, expertType: "q4_0" } : undefined,
    threads: flags.threads,
    timeoutMs: timeout,
    signal: interruptSignal(),
    onStep: (step, soFar) => {
      log.info(step);
      return save(soFar);
    },
  });
  await save(report);
  if (flags.json) printJson(report);
  else process.stdout.write(formatGpuReport(report));
  log.info(`The report to attach is ${file}`);
  if (report.verdict !== "pass") process.exitCode = 1;
}

export function register(program: Command): void {
  program
    .command("check-gpu")
    .description("check Titan against plain llama.cpp on this machine's GPU, and write a report")
    .option(
      "--backend <name>",
      `${BACKEND_CHOICES.join(", ")} (default: auto, which must find a GPU)`,
      oneOf(BACKEND_CHOICES),
    )
    .option("--models <a,b>", `none, or some of ${Object.keys(MODELS).join(", ")} (default: all)`, parseModels)
    .option("--layers <n>", "layers of the timed model, at 340 MB each", integerIn(MIN_LAYERS, 48), 4)
    .option("--threads <n>", "CPU threads of each node, while timing", integerIn(1, 1024))
    .option("--no-speed", "time nothing")
    .option("--timeout <time>", "for each check (default: 10 min)", parseTimeout)
    .option("-o, --output <file>", "the report", "titan-gpu-report.json")
    .option("--json", "print the report too")
    .addHelpText("after", HELP)
    .action(run);
}
