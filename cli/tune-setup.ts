import { existsSync } from "node:fs";
import { resolve } from "node:path";
import { type ClusterConfig, selectWorkers } from "../coordinator/cluster/config.js";
import { openGoal } from "../lab/tune/goal.js";
import { type Candidate, canonical, type Settings, without } from "../lab/tune/settings.js";
import { candidatesOf, KNOBS, usualSweep, withKnob } from "../lab/tune/sweep.js";
import type { Model, Setting } from "../lab/tune/trials.js";
import type { Assignment } from "../lab/tune/tune.js";
import { overruled, type Workflow } from "../lab/tune/workflow.js";
import { checkSameVocabulary, modelHash, pathOf } from "../models/hashes/model-identity.js";
import { readLayout } from "../models/read-layout.js";
import { defaultThreads } from "../native/threads.js";
import { resolveModelArgument } from "./model-argument.js";
import { showProgress } from "./progress.js";
import { overlay, parseSettings } from "./settings.js";
import type { TuneFlags } from "./tune-flags.js";

/** A path if there is such a file in `folder`, and otherwise the name of something else. */
const inFolder = (folder: string, name: string): string =>
  existsSync(resolve(folder, name)) ? resolve(folder, name) : name;

/** The typed flags as a profile keeps them: with whole paths, and without those that belong to one occasion. */
function baseSettings(typed: Settings): Settings {
  const settings = without(typed, "cluster", "yes", "replan", "cold");
  for (const name of ["placement", "predictor"]) {
    const value = settings[name];
    if (typeof value === "string" && /[./]/.test(value)) settings[name] = inFolder(".", value);
  }
  return canonical(settings);
}

/** Reads every file and checks every value, so that a mistake shows before any time is spent. */
export async function setUp(
  spec: string,
  workflow: Workflow,
  {
    flags,
    typed,
    config,
    signal,
  }: { flags: TuneFlags; typed: Settings; config: ClusterConfig | undefined; signal: AbortSignal },
): Promise<{ setting: Omit<Setting, "hardwareHash">; assignments: Assignment[] }> {
  const onProgress = showProgress();
  const models = new Map<string, Model>();
  const open = async (name: string): Promise<string> => {
    const layout = await readLayout(await resolveModelArgument(name, { yes: flags.yes }, signal));
    await checkSameVocabulary([...models.values()][0]?.layout ?? layout, [layout]);
    models.set(pathOf(layout), { layout, hash: await modelHash(layout, { signal, onProgress }) });
    return pathOf(layout);
  };
  const baseline: Candidate = { variant: await open(spec), settings: baseSettings(typed) };
  const { layout } = models.get(baseline.variant) as Model;
  const workers = flags.localWorkers ?? selectWorkers(config, flags.nodes).map(({ name }) => name);
  const threads = flags.threads ?? config?.coordinator.threads ?? defaultThreads();
  const here = (name: string): string => inFolder(".", name);
  const given = {
    ...flags,
    ...(flags.corpus && { corpus: flags.corpus.map(here) }),
    ...(flags.tasks && { tasks: here(flags.tasks) }),
  };

  const assignments: Assignment[] = [];
  for (const request of workflow.stages) {
    const goal = await openGoal(overruled(request, given), workflow.folder, layout);
    const sweep =
      goal.sweep ??
      usualSweep(baseline.settings, { workers, threads, neededTokens: goal.concurrency * goal.neededTokens });
    for (const knob of KNOBS.filter((name) => name !== "variant")) {
      for (const value of sweep[knob] ?? []) {
        const { nodes } = parseSettings(withKnob(baseline, knob, value).settings, `the sweep of ${knob}`);
        if (nodes) selectWorkers(config, nodes);
      }
    }
    const variant: string[] = [];
    const names = [...(sweep.variant ?? []).map((name) => inFolder(workflow.folder, name)), ...(flags.variant ?? [])];
    for (const name of names) variant.push(await open(name));
    assignments.push({ goal, candidates: candidatesOf(baseline, { ...sweep, variant }) });
  }
  const parse: Setting["parse"] = (settings) =>
    overlay({ cluster: flags.cluster }, parseSettings(settings, "the sweep"));
  return { setting: { baseline, models, parse, restart: flags.restart ?? false, onProgress }, assignments };
}
