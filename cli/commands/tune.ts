import { extname, resolve } from "node:path";
import type { Command } from "commander";
import { loadClusterConfig } from "../../coordinator/cluster/config.js";
import { writeFileAtomic } from "../../core/atomic-file.js";
import { TitanError } from "../../core/errors.js";
import { log } from "../../core/log.js";
import { expandHome } from "../../core/paths.js";
import { renderHtml } from "../../lab/report/html.js";
import { renderMarkdown } from "../../lab/report/markdown.js";
import { describeHardware } from "../../lab/tune/hardware.js";
import { earlierProfile, profileOf, writeProfile } from "../../lab/tune/profile.js";
import { tuneReport, tuneSections } from "../../lab/tune/report.js";
import type { TuneResult } from "../../lab/tune/result.js";
import type { Settings } from "../../lab/tune/settings.js";
import type { Model } from "../../lab/tune/trials.js";
import { tuneGoals } from "../../lab/tune/tune.js";
import { loadWorkflow } from "../../lab/tune/workflow.js";
import { addEngineFlags } from "../engine-flags.js";
import { interruptSignal } from "../exit.js";
import { MODEL_HELP } from "../model-argument.js";
import { printJson } from "../output.js";
import { formatSections } from "../sections.js";
import { recordSettings } from "../settings.js";
import { addTuneFlags, type TuneFlags } from "../tune-flags.js";
import { setUp } from "../tune-setup.js";

const EXAMPLES = `
The flags of \`titan run\` set the defaults that the pick is compared with, and the usual sweep leaves them alone.
A run that was interrupted, or ran out of time, goes on where it stopped. The exit code is 1 if nothing is deployable.

Examples:
  titan tune model.gguf --variant q4.gguf --max-kl 0.1 --budget 20min -o chat.yaml
  titan tune model.gguf --sweep threads=4,8 --sweep memory=8GB,12GB --preset throughput
  titan tune model.gguf workflow.yaml
  titan serve model.gguf --profile chat.yaml`;

function checkUsage({ stock }: TuneFlags, output: string, report: string): void {
  if (stock) {
    throw new TitanError("invalid_input", "--stock has nothing to tune", { hint: "Leave it out." });
  }
  if (!/\.(html?|md)$/i.test(report) || report === output) {
    throw new TitanError("invalid_input", `${report} cannot be the report`, {
      hint: "Give --report a name of its own that ends in .html or .md.",
    });
  }
}

async function tune(spec: string, file: string | undefined, flags: TuneFlags, typed: Settings): Promise<void> {
  const signal = interruptSignal();
  const output = resolve(flags.output);
  const report = flags.report ?? `${output.slice(0, output.length - extname(output).length)}.html`;
  checkUsage(flags, output, report);
  const workflow = await loadWorkflow(file && expandHome(file));
  const earlier = await earlierProfile(output);
  const config = await loadClusterConfig(flags.cluster);
  const { setting, assignments } = await setUp(spec, workflow, { flags, typed, config, signal });
  const hardware = describeHardware(config);
  const limits = { budgetMs: flags.budget ?? workflow.budget, rounds: flags.rounds ?? workflow.rounds, signal };
  const stages = await tuneGoals(assignments, { ...setting, hardwareHash: hardware.hash }, limits);

  const path = setting.baseline.variant;
  const { layout, hash } = setting.models.get(path) as Model;
  const deployable = stages.every((goal) => goal.deployable);
  const model = { name: layout.name, path, hash };
  const result: TuneResult = {
    kind: "tune",
    version: 1,
    deployable,
    model,
    hardware,
    elapsed_ms: performance.now(),
    stages,
  };
  const keepsEarlier = !deployable && earlier?.deployable;
  if (flags.json) printJson({ ...result, profile: keepsEarlier ? null : output, report });
  else process.stdout.write(formatSections(tuneSections(result)));
  if (!keepsEarlier) await writeProfile(output, profileOf(result, setting.models));
  await writeFileAtomic(report, (/\.md$/i.test(report) ? renderMarkdown : renderHtml)(tuneReport(result)));
  if (deployable)
    return log.info(`Wrote ${output} and ${report}. Pass the first to \`titan run\` or \`titan serve\` as --profile.`);
  log.warn(
    `there is no deployable profile; ${output} ${keepsEarlier ? "is left as an earlier run wrote it" : `and ${report} say why`}`,
  );
  process.exitCode = 1;
}

export function register(program: Command): void {
  const command = program
    .command("tune")
    .description("find the best variant and settings that keep a quality floor, and write them as a profile")
    .argument("<model>", `the reference: ${MODEL_HELP}`)
    .argument("[workflow]", "a YAML file of stages, each with its workload, floor and sweep");
  const typed = recordSettings(addEngineFlags(addTuneFlags(command)));
  command
    .addHelpText("after", EXAMPLES)
    .action((spec: string, file: string | undefined, flags: TuneFlags) => tune(spec, file, flags, typed));
}
