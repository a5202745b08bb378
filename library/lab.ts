import { connectCluster } from "../coordinator/cluster/connect.js";
import type { RunChoices } from "../lab/bench/bench-file.js";
import type { LabOptions } from "../lab/bench/lab.js";
import { Lab } from "../lab/bench/lab.js";
import type { MakeLaunchKeys } from "../lab/bench/launch/lead.js";
import type { EngineSettings } from "../lab/bench/settings.js";
import { loadWorkload } from "../lab/common/workload.js";
import { type FetchOptions, fetchModel } from "./model.js";
import { connectOptions, ENGINE, type OptionsOf, readValue, type TABLES } from "./options.js";

/** What `bench` and `gate` are asked. */
export type LabChoices = OptionsOf<typeof TABLES.gate> & FetchOptions & Partial<Pick<LabOptions, "onRun">>;

const ENGINE_NAMES = Object.keys(ENGINE) as (keyof typeof ENGINE)[];
const snakeCase = (name: string): string => name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);

/** Each engine option is a setting of an arm, and is read by the option's own parser. `start` stands for `cold`. */
export const ENGINE_SETTINGS: EngineSettings = {
  names: ENGINE_NAMES.map(snakeCase).filter((name) => !["cold", "replan"].includes(name)),
  read(name, value) {
    const option = ENGINE_NAMES.find((candidate) => snakeCase(candidate) === name) as keyof typeof ENGINE;
    return { [option]: readValue(ENGINE[option], name, value) };
  },
};

/** A file's choices, with the options laid over them. */
export async function overruled<File extends RunChoices>(file: File, options: LabChoices): Promise<File> {
  const { prompts = file.prompts, repeats = file.repeats, warmup = file.warmup, seed = file.seed } = options;
  const workload = options.workload === undefined ? file.workload : await loadWorkload(options.workload);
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
  options: LabChoices,
  use: (lab: Lab) => Promise<Result>,
): Promise<Result> {
  const { signal = new AbortController().signal, onProgress = () => {}, onRun = () => {} } = options;
  // Results record the options, so the defaults are spelled out as the command line has them.
  const given = { placement: "auto", wire: "fast", hedge: true, ...options };
  const cluster = await connectCluster(connectOptions(options));
  try {
    const [asked] = options.nodes?.length || options.localWorkers ? cluster.absent : [];
    if (asked) throw asked.error;
    return await use(
      new Lab(cluster, {
        model,
        resolveModel: (name) => fetchModel(name, options),
        base: Object.fromEntries(ENGINE_NAMES.map((name) => [name, given[name]])),
        engine: ENGINE_SETTINGS,
        makeKeys,
        onProgress,
        onRun,
        signal,
      }),
    );
  } finally {
    await cluster.close();
  }
}
