import { resolve } from "node:path";
import { type Command, InvalidArgumentError } from "commander";
import { expandHome } from "../core/paths.js";
import { parseDuration, parseSize } from "../core/units.js";
import { MAX_OUTPUT_TOKENS, MAX_PROMPTS } from "../lab/common/workload-schema.js";
import { MIN_WINDOW_TOKENS } from "../lab/quality/windows.js";
import { DEFAULT_PROMPTS } from "../lab/tune/goal.js";
import { PRESETS } from "../lab/tune/pareto.js";
import { KNOBS, type Sweep } from "../lab/tune/sweep.js";
import { DEFAULT_BUDGET_MS, DEFAULT_ROUNDS } from "../lab/tune/tune.js";
import { type GoalRequest, MAX_CONCURRENCY, MAX_ROUNDS, parseLatency } from "../lab/tune/workflow.js";
import { commaList, flagValue, integerIn, numberIn, oneOf } from "../library/parsers.js";
import type { EngineFlags } from "./engine-flags.js";
import { addQualityFlags, repeated } from "./quality-flags.js";

export interface TuneFlags extends EngineFlags, GoalRequest {
  variant?: string[];
  budget?: number;
  rounds?: number;
  restart?: boolean;
  output: string;
  report?: string;
  json?: boolean;
}

/** So that it means the same beside a workflow that is in another folder. */
const absolute = (path: string): string => resolve(expandHome(path));

function parseSweep(text: string, earlier: Sweep = {}): Sweep {
  const [, name = "", list = ""] = /^([^=]*)=(.*)$/s.exec(text) ?? [];
  const values = commaList(list);
  if (values.length === 0) throw new InvalidArgumentError("Write KNOB=VALUE,VALUE, such as threads=4,8.");
  const knob = oneOf(KNOBS)(name);
  return { ...earlier, [knob]: [...(earlier[knob] ?? []), ...values] };
}

export function addTuneFlags(command: Command): Command {
  command
    .option("-o, --output <file>", "the profile to write", absolute, "titan-profile.yaml")
    .option("--report <file>", "the report to write, .html or .md (default: the profile's name with .html)", absolute)
    .option("--preset <name>", `what to pick by: ${PRESETS.join(", ")} (default: balanced)`, oneOf(PRESETS))
    .option(
      "--budget <time>",
      `the time for all stages (default: ${DEFAULT_BUDGET_MS / 60_000} min)`,
      flagValue(parseDuration),
    )
    .option("--variant <model>", "a variant of the model to try too; repeat it for more", repeated)
    .option("--sweep <knob=a,b>", `sweep only the knobs so named: ${KNOBS.join(", ")}`, parseSweep)
    .option("--workload <file>", "the prompts to time (default: the shipped workload)", absolute)
    .option("--families <a,b>", "only these of its families", commaList)
    .option(
      "--prompts <n>",
      `how many of them each candidate answers (default: ${DEFAULT_PROMPTS})`,
      integerIn(1, MAX_PROMPTS),
    )
    .option(
      "-n, --output-tokens <n>",
      "the length of each answer (default: the workload's)",
      integerIn(2, MAX_OUTPUT_TOKENS),
    )
    .option("--concurrency <n>", "requests under way at once (default: 1)", integerIn(1, MAX_CONCURRENCY))
    .option("--window-tokens <n>", "the length of a window of a corpus", integerIn(MIN_WINDOW_TOKENS, 2 ** 24));
  return addQualityFlags(command)
    .option("--min-tps <rate>", "the lowest throughput, in tokens a second", numberIn(0, 1e9))
    .option("--max-latency <time>", "the longest mean time of a request", flagValue(parseLatency))
    .option("--max-memory <size>", "the most memory, on all nodes together", flagValue(parseSize))
    .option(
      "--rounds <n>",
      `runs of the pick and of the defaults at the end (default: ${DEFAULT_ROUNDS})`,
      integerIn(1, MAX_ROUNDS),
    )
    .option("--restart", "ignore what earlier runs measured")
    .option("--json", "print JSON");
}
