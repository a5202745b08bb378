import type { Cluster } from "../../coordinator/cluster/connect.js";
import type { LoadOptions } from "../../coordinator/inference/options.js";
import { withHint } from "../../core/errors.js";
import { log } from "../../core/log.js";
import type { OnProgress } from "../../core/progress.js";
import { sum } from "../../core/statistics.js";
import { modelHash } from "../../models/hashes/model-identity.js";
import { readLayout } from "../../models/read-layout.js";
import { settleArm } from "./arm.js";
import { checkLeader } from "./launch/lead.js";
import type { ArmSpec } from "./matrix.js";
import { type BenchModel, casesOf, checkRunCount, type PlannedArm, type Prompting, withFittingCases } from "./plan.js";
import type { Running } from "./run-launches.js";
import type { EngineSettings } from "./settings.js";

export interface LabOptions extends Omit<Running, "recorder"> {
  /** The command's MODEL, and how to get the local file that such a name stands for. */
  model: string;
  resolveModel(spec: string): Promise<string>;
  /** The command's engine flags, on which each arm's settings are laid. */
  base: LoadOptions;
  engine: EngineSettings;
  onProgress: OnProgress;
}

/** The cluster and the models of one `bench` or `gate`. */
export class Lab {
  readonly cluster: Cluster;
  readonly options: LabOptions;
  readonly #models = new Map<string, BenchModel>();

  constructor(cluster: Cluster, options: LabOptions) {
    this.cluster = cluster;
    this.options = options;
    for (const { error } of cluster.absent) log.warn(withHint(error.message, error.hint));
  }

  async model(spec: string = this.options.model): Promise<BenchModel> {
    let model = this.#models.get(spec);
    if (!model) {
      const layout = await readLayout(await this.options.resolveModel(spec));
      model = { layout, hash: await modelHash(layout, this.options) };
      this.#models.set(spec, model);
    }
    return model;
  }

  /** Settles each arm's machines, model and prompts, and refuses whatever could not run. */
  async planArms(specs: (ArmSpec & { repeats: number })[], prompting: Prompting): Promise<PlannedArm[]> {
    const { base, engine, signal, onProgress } = this.options;
    const arms = specs.map(({ repeats, ...spec }): PlannedArm => {
      const arm = settleArm(spec, this.cluster, base, engine);
      return { arm, model: undefined, cases: casesOf(spec.settings, prompting), repeats };
    });
    checkRunCount(sum(arms.map(({ cases, repeats }) => cases.length * repeats)));
    const checked = new Set<string>();
    for (const planned of arms) {
      const { leader, settings } = planned.arm;
      if (settings.url) continue;
      planned.model = await this.model(settings.model);
      const pair = `${leader?.name} ${planned.model.hash}`;
      if (leader && !checked.has(pair)) await checkLeader(leader, planned.model.layout, { signal, onProgress });
      checked.add(pair);
    }
    return withFittingCases(arms);
  }
}
