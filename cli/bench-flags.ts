import type { Command } from "commander";
import type { LabChoices } from "../library/lab.js";
import { TABLES } from "../library/options.js";
import { showRuns } from "./bench-progress.js";
import { interruptSignal } from "./exit.js";
import { terminalOptions } from "./model-argument.js";

export type LabFlags = LabChoices & { json?: boolean };

/** The flags that `bench` and `gate` share. */
export function addLabFlags(command: Command, defaults: { repeats: number; prompts: string }): Command {
  return command
    .option(
      "--workload <file>",
      "the prompts: YAML, JSON Lines, text, or agent for an agent's conversation (default: Titan's own)",
    )
    .option("--prompts <n>", `the most prompts for each arm (default: ${defaults.prompts})`, TABLES.gate.prompts)
    .option("-n, --max-tokens <n>", "the tokens of each answer (default: the workload's)", TABLES.gate.maxTokens)
    .option(
      "--repeats <n>",
      `the times that each arm is loaded and timed (default: ${defaults.repeats})`,
      TABLES.gate.repeats,
    )
    .option("--warmup <n>", "answers before the timed ones, after each load (default: 1)", TABLES.gate.warmup)
    .option("--seed <s>", "the sampler's seed (default: 1)", TABLES.gate.seed)
    .option("--tag <text>", "a label for these results, such as before or after");
}

/** Gives `use` the flags with what a terminal adds: progress, a line for each run, questions and Ctrl-C. */
export async function onTerminal<Result>(
  flags: LabFlags,
  use: (options: LabChoices) => Promise<Result>,
): Promise<Result> {
  const runs = showRuns();
  return use({ ...flags, ...terminalOptions(flags, interruptSignal()), onRun: runs.show }).finally(runs.end);
}
