import { Command, InvalidArgumentError, type Option } from "commander";
import { connectCluster } from "../coordinator/cluster/connect.js";
import { TitanError } from "../core/errors.js";
import { MAX_REPEATS, MAX_SEED, type RunChoices } from "../lab/bench/bench-file.js";
import { Lab } from "../lab/bench/lab.js";
import type { MakeLaunchKeys } from "../lab/bench/launch/lead.js";
import type { EngineSettings } from "../lab/bench/settings.js";
import { loadWorkload } from "../lab/common/workload.js";
import { MAX_OUTPUT_TOKENS, MAX_PROMPTS } from "../lab/common/workload-schema.js";
import { integerIn } from "../library/parsers.js";
import { showRuns } from "./bench-progress.js";
import { type ClusterFlags, connectOptions } from "./cluster-flags.js";
import { addEngineFlags, type EngineFlags } from "./engine-flags.js";
import { interruptSignal } from "./exit.js";
import { resolveModelArgument } from "./model-argument.js";
import { showProgress } from "./progress.js";

/** The flags that `bench` and `gate` share. */
export interface LabFlags extends EngineFlags, Omit<RunChoices, "workload"> {
  workload?: string;
  maxTokens?: number;
  tag?: string;
  output?: string;
  json?: boolean;
}

/** They choose the cluster or answer a question, and are no part of a load. */
const NOT_OPTIONS = ["cluster", "nodes", "localWorkers", "yes"];
const SWITCH_VALUES: Record<string, boolean> = { true: true, yes: true, on: true, false: false, no: false, off: false };

const engineFlags = addEngineFlags(new Command()).options.filter((flag) => !NOT_OPTIONS.includes(flag.attributeName()));
const snakeName = (flag: Option): string =>
  flag.attributeName().replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);

function readFlag(flag: Option, value: string): unknown {
  if (flag.required || flag.optional) return flag.parseArg ? flag.parseArg(value, undefined) : value;
  if (Object.hasOwn(SWITCH_VALUES, value.toLowerCase())) return SWITCH_VALUES[value.toLowerCase()];
  throw new InvalidArgumentError("Give true or false.");
}

/** Each engine flag is a setting of an arm, and is read by the flag's own parser. `start` stands for `--cold`. */
export const ENGINE_SETTINGS: EngineSettings = {
  names: engineFlags.map(snakeName).filter((name) => !["cold", "replan"].includes(name)),
  read(name, value) {
    const flag = engineFlags.find((candidate) => snakeName(candidate) === name) as Option;
    try {
      return { [flag.attributeName()]: readFlag(flag, value) };
    } catch (error) {
      if (!(error instanceof InvalidArgumentError)) throw error;
      throw new TitanError("invalid_input", `"${value}" is not a value of ${name}`, { hint: error.message });
    }
  },
};

export function addLabFlags(command: Command, defaults: { repeats: number; prompts: string }): Command {
  return command
    .option("--workload <file>", "the prompts: YAML, JSON Lines or text (default: Titan's own)")
    .option("--prompts <n>", `the most prompts for each arm (default: ${defaults.prompts})`, integerIn(1, MAX_PROMPTS))
    .option(
      "-n, --max-tokens <n>",
      "the tokens of each answer (default: the workload's)",
      integerIn(1, MAX_OUTPUT_TOKENS),
    )
    .option(
      "--repeats <n>",
      `the times that each arm is loaded and timed (default: ${defaults.repeats})`,
      integerIn(1, MAX_REPEATS),
    )
    .option("--warmup <n>", "answers before the timed ones, after each load (default: 1)", integerIn(0, 100))
    .option("--seed <s>", "the sampler's seed (default: 1)", integerIn(0, MAX_SEED))
    .option("--tag <text>", "a label for these results, such as before or after");
}

/** A file's choices, with the flags laid over them. */
export async function overruled<File extends RunChoices>(file: File, flags: LabFlags): Promise<File> {
  const { prompts = file.prompts, repeats = file.repeats, warmup = file.warmup, seed = file.seed } = flags;
  const workload = flags.workload === undefined ? file.workload : await loadWorkload(flags.workload);
  return { ...file, prompts, repeats, warmup, seed, workload };
}

const makeKeys: MakeLaunchKeys = async () => {
  const { createAuthority, issueCertificate } = await import("../deploy/keys-certificates.js");
  const authority = await createAuthority();
  return {
    leader: await issueCertificate(authority, "coordinator", "launch"),
    worker: await issueCertificate(authority, "worker", "launch"),
  };
};

/** Connects to the cluster, passes it to `use`, and stops the local workers afterwards. */
export async function withLab<Result>(
  model: string,
  flags: LabFlags,
  use: (lab: Lab) => Promise<Result>,
): Promise<Result> {
  const signal = interruptSignal();
  const given = engineFlags.map((flag) => [flag.attributeName(), flags[flag.attributeName() as keyof LabFlags]]);
  const cluster = await connectCluster(connectOptions(flags as ClusterFlags, signal));
  const runs = showRuns();
  try {
    const [asked] = flags.nodes?.length || flags.localWorkers ? cluster.absent : [];
    if (asked) throw asked.error;
    return await use(
      new Lab(cluster, {
        model,
        resolveModel: (spec) => resolveModelArgument(spec, flags, signal),
        base: Object.fromEntries(given),
        engine: ENGINE_SETTINGS,
        makeKeys,
        onProgress: showProgress(),
        onRun: runs.show,
        signal,
      }),
    );
  } finally {
    runs.end();
    await cluster.close();
  }
}
