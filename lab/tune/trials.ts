import { z } from "zod";
import type { LoadOptions } from "../../coordinator/inference/options.js";
import { Child } from "../../core/child.js";
import { JsonCache } from "../../core/json-cache.js";
import { titanVersion } from "../../core/paths.js";
import { hashOf } from "../../models/hashes/model-identity.js";
import type { ModelLayout } from "../../models/layout.js";
import type { Quality } from "../quality/measure.js";
import { prepareReference, type Reference } from "../quality/reference.js";
import type { Goal } from "./goal.js";
import { type Planned, placingOf } from "./prune.js";
import { biasOf, type Candidate, type ParseSettings, type Settings, without } from "./settings.js";
import type { Speed } from "./speed.js";
import type { TrialCalls } from "./trial-main.js";

export interface Model {
  layout: ModelLayout;
  hash: string;
}

/** What all goals share. */
export interface Setting {
  baseline: Candidate;
  /** By path: the model and its variants. */
  models: ReadonlyMap<string, Model>;
  parse: ParseSettings;
  hardwareHash: string;
  /** Ignores what earlier runs measured. */
  restart: boolean;
  onProgress?: LoadOptions["onProgress"];
}

export interface Measured<Value> {
  value: Value;
  elapsedMs: number;
}

/** `signal` stops the measurement. One that is `fresh` is neither taken from the journal nor put into it. */
export interface Occasion {
  signal: AbortSignal;
  fresh?: boolean;
}

export interface Trials {
  quality(candidate: Planned, occasion: Occasion): Promise<Measured<Quality>>;
  speed(candidate: Planned, occasion: Occasion): Promise<Measured<Speed>>;
}

const journal = new JsonCache("tune", 1, z.object({ value: z.looseObject({}), elapsedMs: z.number() }));

/** The settings that bear on the answers, beyond rounding. With a bias, all that decides what is resident does. */
export function qualitySettings(candidate: Planned): Settings {
  const { settings, forecast } = candidate;
  if (biasOf(candidate) > 0) return without(settings, "threads", "batch", "ctx");
  const exact = String(settings.wire).toLowerCase() === "exact";
  return { wire: exact ? "exact" : "fast", ...(!exact && forecast.usesWorkers && { workers: true }) };
}

/** Each trial has its own process, so its peak memory is its own, and a crash costs one candidate. */
function inOwnProcess<Result>(use: (child: Child<TrialCalls>) => Promise<Result>): Promise<Result> {
  const level = process.env.TITAN_LOG?.toLowerCase() ?? "info";
  const child = new Child<TrialCalls>("lab/tune/trial-main.js", {
    env: { TITAN_LOG: level === "info" ? "warn" : level },
    onStderr: (line) => process.stderr.write(`${line}\n`),
  });
  return use(child).finally(() => child.stop());
}

/** Measures candidates on one goal. Each result goes into a journal at once, which is what lets a sweep resume. */
export async function trialsOf(setting: Setting, goal: Goal, interrupt: AbortSignal): Promise<Trials> {
  const { baseline, models, parse, hardwareHash, restart, onProgress } = setting;
  const modelOf = ({ variant }: Candidate): Model => models.get(variant) as Model;
  const taken = new Map<string, Measured<unknown>>();
  async function journalled<Value extends object>(
    parts: unknown[],
    { fresh }: Occasion,
    measure: () => Promise<Value>,
  ): Promise<Measured<Value>> {
    const key = JSON.stringify([titanVersion, hardwareHash, ...parts]);
    const known = fresh ? undefined : (taken.get(key) ?? (restart ? undefined : await journal.read(key)));
    if (known) return known as Measured<Value>;
    const startMs = performance.now();
    const measured = { value: await measure(), elapsedMs: performance.now() - startMs };
    if (fresh) return measured;
    taken.set(key, measured);
    await journal.write(key, { ...measured, value: { ...measured.value } as Record<string, unknown> });
    return measured;
  }

  const references = new Map<boolean, Promise<Reference>>();
  function referenceFor(decode: boolean): Promise<Reference> {
    const options = { ...parse(placingOf(baseline).settings), threads: parse(baseline.settings).threads };
    const subject = {
      name: "reference",
      layout: modelOf(baseline).layout,
      options: { ...options, wire: "exact" as const, remember: false, signal: interrupt, onProgress },
    };
    const reference = references.get(decode) ?? prepareReference(subject, { ...goal.suite, decode });
    references.set(decode, reference);
    return reference;
  }

  // Here its failure ends the command, and its time is not taken for a trial's.
  await referenceFor(biasOf(baseline) > 0);

  const { corpora, ...suite } = goal.suite;
  const suiteKey = [
    modelOf(baseline).hash,
    corpora.map(({ name, hash }) => [name, hash]),
    hashOf(suite),
    baseline.settings.backend,
  ];
  return {
    quality: (candidate, occasion) =>
      journalled(["quality", suiteKey, modelOf(candidate).hash, qualitySettings(candidate)], occasion, async () => {
        occasion.signal.throwIfAborted();
        const reference = await referenceFor(biasOf(candidate) > 0);
        const ask = { layout: modelOf(candidate).layout, options: parse(candidate.settings), reference };
        return inOwnProcess((child) => child.call("quality", ask, occasion));
      }),
    speed: (candidate, occasion) =>
      journalled(["speed", goal.requestsHash, modelOf(candidate).hash, candidate.settings], occasion, () => {
        const requests = { prompts: goal.prompts, outputTokens: goal.outputTokens, concurrency: goal.concurrency };
        const ask = { layout: modelOf(candidate).layout, options: parse(candidate.settings), requests };
        return inOwnProcess((child) => child.call("speed", ask, occasion));
      }),
  };
}
