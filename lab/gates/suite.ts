import { join } from "node:path";
import { TitanError } from "../../core/errors.js";
import { nearest, sameName } from "../../core/nearest.js";
import { packageRoot } from "../../core/paths.js";
import { readResults } from "../bench/results/file.js";
import type { ResultRecord } from "../bench/results/records.js";
import type { Settings } from "../bench/settings.js";
import { loadWorkload, type Workload } from "../common/workload.js";
import { BASELINE, CHECKS, DEFAULT_ARM, type Gate, type GateFile } from "./gate-file.js";
import { SPEED_TOLERANCE } from "./measured-gates.js";

export const DEFAULT_GATE_REPEATS = 5;
const GATE_WORKLOAD = join(packageRoot, "workloads", "gates.yaml");

/** The gates as they were asked for, checked as far as they can be without the cluster. */
export interface Suite {
  gates: Gate[];
  /** Whether the user named the gates, so that one which cannot run is an error. */
  chosen: boolean;
  arms: Record<string, Settings>;
  workload: Workload;
  /** The most prompts to time, and to compare. */
  prompts: { timed: number | undefined; compared: number };
  length: number;
  repeats: number;
  warmup: number;
  /** The latest session of the baseline file. */
  baseline: ResultRecord[];
}

/** Bounds the logits that are kept of the reference. */
export const MAX_COMPARED = { prompts: 8, tokens: 64 };

function builtInSuite(hasBaseline: boolean): Gate[] {
  const noSlower = (name: string, metric: "gen_tps" | "prompt_tps"): Gate => ({
    check: "metric",
    name,
    metric,
    arm: DEFAULT_ARM,
    relativeTo: BASELINE,
    min: 1 - SPEED_TOLERANCE,
  });
  const checks = CHECKS.map((check) => ({ check, name: check }) as Gate);
  return hasBaseline ? [...checks, noSlower("decode", "gen_tps"), noSlower("prefill", "prompt_tps")] : checks;
}

function pick(gates: Gate[], only: readonly string[]): Gate[] {
  const names = gates.map(({ name }) => name);
  const unknown = only.find((wanted) => !names.some((name) => sameName(name, wanted)));
  if (unknown === undefined && only.length > 0)
    return gates.filter(({ name }) => only.some((wanted) => sameName(name, wanted)));
  throw new TitanError("invalid_input", `there is no gate "${unknown ?? ""}"`, {
    hint: `Did you mean "${nearest(unknown ?? "", names)}"? The gates are ${names.join(", ")}.`,
  });
}

async function readBaseline(path: string): Promise<ResultRecord[]> {
  const records = await readResults(path);
  const latest = records.findLast(({ kind }) => kind === "run" || kind === "micro")?.session.id;
  if (latest !== undefined) return records.filter(({ session }) => session.id === latest);
  throw new TitanError("invalid_input", `the baseline ${path} has no measurements`, {
    hint: "Make one with `titan gate MODEL -o FILE`.",
  });
}

export async function describeSuite(file: GateFile, only: readonly string[] | undefined): Promise<Suite> {
  const all = file.gates ?? builtInSuite(file.baseline !== undefined);
  const gates = only ? pick(all, only) : all;
  const relative = gates.find((gate) => gate.check === "metric" && gate.relativeTo === BASELINE);
  if (relative && file.baseline === undefined) {
    throw new TitanError("invalid_input", `the gate ${relative.name} is relative to a baseline, and none is named`, {
      hint: "Store one with `titan gate MODEL -o FILE`, and name it with --baseline or baseline: in the file.",
    });
  }
  const workload = file.workload ?? (await loadWorkload(GATE_WORKLOAD));
  return {
    gates,
    chosen: file.gates !== undefined || only !== undefined,
    arms: file.arms ?? {},
    workload,
    prompts: {
      timed: file.prompts ?? (file.workload ? undefined : 1),
      compared: Math.min(file.prompts ?? Infinity, MAX_COMPARED.prompts),
    },
    length: Math.max(2, file.length ?? workload.outputLengths[0] ?? 0),
    repeats: file.repeats ?? DEFAULT_GATE_REPEATS,
    warmup: file.warmup ?? 1,
    baseline: file.baseline === undefined ? [] : await readBaseline(file.baseline),
  };
}
