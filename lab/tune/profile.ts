import { stat } from "node:fs/promises";
import { stringify } from "yaml";
import { z } from "zod";
import { writeFileAtomic } from "../../core/atomic-file.js";
import { TitanError } from "../../core/errors.js";
import { nearest, sameName } from "../../core/nearest.js";
import { loadYamlFile } from "../../core/yaml-file.js";
import { choice, mapping, text } from "../../core/yaml-schema.js";
import { hashOf } from "../../models/hashes/model-identity.js";
import { loadWorkload } from "../common/workload.js";
import type { Hardware } from "./hardware.js";
import type { TuneResult } from "./result.js";
import type { Model } from "./trials.js";

const VERSION = 1;

const file = mapping({ path: text, hash: text });
const goalSchema = mapping({
  name: text,
  explanation: z.string().optional(),
  workload: mapping({ path: text.optional(), hash: text }),
  variant: file.optional(),
  settings: z
    .record(
      z.string(),
      z.preprocess((value) => value ?? "", z.union([z.literal(true), text])),
    )
    .optional(),
  measured: z.unknown().optional(),
});
const schema = mapping({
  deployable: choice(["true", "false"]).transform((word) => word === "true"),
  model: file,
  hardware: mapping({ description: text, hash: text }),
  stages: z.array(goalSchema).min(1, "the list is empty"),
});

export type Profile = z.output<typeof schema>;
export type ProfileGoal = Profile["stages"][number];

export function profileOf(result: TuneResult, models: ReadonlyMap<string, Model>): Profile {
  const { deployable, model, hardware } = result;
  const stages = result.stages.map(({ name, explanation, workload, pick }): ProfileGoal => {
    const path = pick?.variant ?? model.path;
    const { kl_mean, top1_agreement, perplexity_change } = pick?.quality ?? {};
    const figures = Object.entries({ ...pick?.speed, kl_mean, top1_agreement, perplexity_change });
    const rounded = figures.map(([key, value]) => [key, value && Number(value.toPrecision(4))]);
    const variant = path === model.path ? undefined : { path, hash: models.get(path)?.hash ?? "" };
    return {
      name,
      explanation,
      workload,
      variant,
      settings: pick?.settings,
      measured: pick ? Object.fromEntries(rounded) : undefined,
    };
  });
  return { deployable, model: { path: model.path, hash: model.hash }, hardware, stages };
}

export function loadProfile(path: string): Promise<Profile> {
  return loadYamlFile(path, { what: "profile", version: VERSION, schema });
}

/** The profile that is at `path` already, if any. A file of any other kind is not to be replaced. */
export async function earlierProfile(path: string): Promise<Profile | undefined> {
  const existing = await stat(path).catch(() => undefined);
  if (!existing || (existing.isFile() && existing.size === 0)) return undefined;
  return loadProfile(path).catch((cause: unknown) => {
    throw new TitanError("invalid_input", `${path} exists and is not a profile`, {
      hint: "Give --output another name.",
      cause,
    });
  });
}

export function writeProfile(path: string, profile: Profile): Promise<void> {
  const content = { version: VERSION, ...profile };
  const asJson = /\.json$/i.test(path);
  return writeFileAtomic(
    path,
    asJson ? `${JSON.stringify(content, null, 2)}\n` : stringify(content, { aliasDuplicateObjects: false }),
  );
}

/** The named goal, or else the first. A profile that is not deployable has none to give. */
export function goalOf(profile: Profile, path: string, name: string | undefined): ProfileGoal {
  if (!profile.deployable) {
    throw new TitanError("invalid_input", `the profile ${path} is not deployable: no fresh run met its floors`, {
      hint: "Read its explanation, relax the floor or add candidates, and run `titan tune` again.",
    });
  }
  const goal = profile.stages.find((known) => name === undefined || sameName(known.name, name));
  if (goal) return goal;
  const names = profile.stages.map((known) => known.name);
  throw new TitanError("invalid_input", `the profile ${path} has no stage "${name}"`, {
    hint: `Did you mean "${nearest(name ?? "", names)}"? Choose from ${names.join(", ")}.`,
  });
}

/** What has changed since the tuning. `modelHash` is that of the file that will run. */
export async function staleness(
  profile: Profile,
  goal: ProfileGoal,
  modelHash: string,
  hardware: Hardware,
): Promise<string[]> {
  const tuned = goal.variant ?? profile.model;
  // A workload that is not on this machine says nothing either way.
  const workloadHash = await loadWorkload(goal.workload.path).then(hashOf, () => goal.workload.hash);
  const moved =
    hardware.description === profile.hardware.description
      ? "the cluster file's hosts or budgets have changed"
      : `it was tuned on ${profile.hardware.description}, and this is ${hardware.description}`;
  return [
    ...(modelHash === tuned.hash ? [] : [`the model is not the one that it was tuned for (${tuned.path})`]),
    ...(workloadHash === goal.workload.hash ? [] : [`${goal.workload.path ?? "the shipped workload"} has changed`]),
    ...(hardware.hash === profile.hardware.hash ? [] : [moved]),
  ];
}
