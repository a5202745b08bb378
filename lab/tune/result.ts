import type { SnakeCased } from "../../coordinator/scheduling/run-record.js";
import type { Quality } from "../quality/measure.js";
import type { Fresh } from "./confirm.js";
import type { Goal } from "./goal.js";
import type { Hardware } from "./hardware.js";
import type { Preset } from "./pareto.js";
import type { Dropped } from "./prune.js";
import type { Trial } from "./search.js";
import { biasOf, type Candidate, nameOf } from "./settings.js";
import type { Speed } from "./speed.js";
import type { Floor } from "./workflow.js";

export interface TrialRecord extends Candidate {
  name: string;
  lossy: boolean;
  speed: Speed | null;
  quality: Quality | null;
  /** Why it was rejected, the worst first. Empty if it met the floor. */
  shortfalls: string[];
}

export type FreshRecord = TrialRecord & { runs: Speed[] };

export interface GoalResult {
  name: string;
  preset: Preset;
  floor: SnakeCased<Floor>;
  workload: Goal["workload"];
  /** Whether the pick met the whole floor in the fresh run. */
  deployable: boolean;
  /** These three are from the fresh run. `overturned` is a favourite of the sweep that lost it. */
  pick: FreshRecord | null;
  baseline: FreshRecord | null;
  overturned: FreshRecord | null;
  /** Where nothing met the floor. */
  nearest: { name: string; reason: string } | null;
  explanation: string;
  candidates: number;
  trials: (TrialRecord & { pareto: boolean })[];
  pruned: Dropped[];
  /** Those for which the time did not last. */
  untried: number;
}

/** What `tune --json` prints. */
export interface TuneResult {
  kind: "tune";
  version: 1;
  deployable: boolean;
  model: { name: string; path: string; hash: string };
  hardware: Hardware;
  elapsed_ms: number;
  stages: GoalResult[];
}

export function trialRecord({ candidate, speed, quality, shortfalls }: Trial, baseline: Candidate): TrialRecord {
  return {
    name: nameOf(candidate, baseline),
    variant: candidate.variant,
    settings: candidate.settings,
    lossy: biasOf(candidate) > 0,
    speed: speed ?? null,
    quality: quality ?? null,
    shortfalls: shortfalls.map(({ reason }) => reason),
  };
}

export function freshRecord(fresh: Fresh | undefined, baseline: Candidate): FreshRecord | null {
  return fresh ? { ...trialRecord(fresh, baseline), runs: fresh.runs } : null;
}
