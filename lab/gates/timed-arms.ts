import { TitanError } from "../../core/errors.js";
import type { Lab } from "../bench/lab.js";
import type { PlannedArm } from "../bench/plan.js";
import { type Run, recordsOf } from "../bench/results/records.js";
import { BASELINE, DEFAULT_ARM, type Gate } from "./gate-file.js";
import { cacheArm } from "./measured-gates.js";
import type { Suite } from "./suite.js";
import { ARMS, type Subject, suiteArms } from "./suite-arms.js";

/** The arms whose runs a gate reads. */
export function armsOf(gate: Gate, { cluster }: Subject): string[] {
  switch (gate.check) {
    case "metric":
      return [gate.arm, ...(gate.relativeTo && gate.relativeTo !== BASELINE ? [gate.relativeTo] : [])];
    case "memory":
      return [DEFAULT_ARM, cluster.workers.length > 0 ? ARMS.smallCluster : ARMS.small];
    case "cache":
      return [cacheArm(gate)];
    case "prefetch":
      return [ARMS.small, ARMS.noPrefetch];
    case "scaling":
      return [ARMS.oneNode, ARMS.cluster];
    default:
      return [];
  }
}

/** The baseline's runs of the arm with this name. A baseline of one arm stands for the default arm too. */
export function baselineRuns({ baseline }: Suite, arm: string): Run[] {
  const runs = recordsOf(baseline, "run");
  const single = arm === DEFAULT_ARM && runs.every((run) => run.arm === runs[0]?.arm);
  return runs.filter((run) => single || run.arm === arm);
}

function checkBaseline(suite: Suite, { arm, cases }: PlannedArm): void {
  const prompts = new Set(baselineRuns(suite, arm.label).map(({ prompt }) => prompt));
  const inputs = cases.map(({ prompts: [first] }) => first?.input ?? "");
  if (inputs.some((input) => prompts.has(typeof input === "string" ? input : (input.at(-1)?.content ?? "")))) return;
  const lack = prompts.size > 0 ? `ran other prompts for the arm ${arm.label}` : `has no arm ${arm.label}`;
  throw new TitanError("invalid_input", `the baseline ${lack}`, {
    hint: "Store a new one with this command and -o FILE, or name the baseline's --workload.",
  });
}

/**
 * Plans the runs that the gates need. Counters need one repeat, and times all of them. With `forBaseline`, the default
 * arm gets all too, since later commands compare their speed with it.
 */
export async function planTimedArms(
  lab: Lab,
  suite: Suite,
  subject: Subject,
  forBaseline: boolean,
): Promise<PlannedArm[]> {
  const settings = new Map(Object.entries({ [DEFAULT_ARM]: {}, ...suiteArms(subject), ...suite.arms }));
  const repeats = new Map<string, number>();
  for (const gate of suite.gates) {
    const counted = gate.check === "memory" || gate.check === "cache";
    for (const arm of armsOf(gate, subject)) {
      repeats.set(arm, counted && !(forBaseline && arm === DEFAULT_ARM) ? (repeats.get(arm) ?? 1) : suite.repeats);
    }
  }
  const specs = [...repeats].map(([name, count]) => ({
    name,
    label: name,
    settings: { length: String(suite.length), ...settings.get(name) },
    repeats: count,
  }));
  const heldout = suite.workload.prompts.some(({ split }) => split === "heldout");
  const arms = await lab.planArms(specs, {
    workload: suite.workload,
    split: heldout ? "heldout" : "all",
    limit: suite.prompts.timed,
  });
  for (const planned of arms) {
    const { label, options } = planned.arm;
    const readBy = suite.gates.filter((gate) => armsOf(gate, subject).includes(label));
    if (readBy.some((gate) => gate.check === "scaling" && (gate.decode === undefined || gate.prefill === undefined)))
      options.measure = true;
    if (readBy.some((gate) => gate.check === "metric" && gate.relativeTo === BASELINE)) checkBaseline(suite, planned);
  }
  return arms;
}
