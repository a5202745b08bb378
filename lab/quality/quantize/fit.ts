import type { Cluster } from "../../../coordinator/cluster/connect.js";
import type { NodeFacts } from "../../../coordinator/placement/facts.js";
import { type PlaceOptions, placeModel } from "../../../coordinator/placement/place-model.js";
import { planPlacement } from "../../../coordinator/placement/plan-placement.js";
import { TitanError } from "../../../core/errors.js";
import { sum } from "../../../core/statistics.js";
import { formatBytes } from "../../../core/units.js";
import type { ModelLayout } from "../../../models/layout.js";
import type { Rule } from "./plan.js";
import type { TargetType } from "./target-types.js";
import { applyPlan, type SourceModel, type Variant } from "./variant.js";

const RUNGS: TargetType[] = ["q8_0", "q6_k", "q5_k", "q4_k", "q3_k", "q2_k"];
const RUNGS_WITH_IMPORTANCE: TargetType[] = [...RUNGS, "iq2_xs", "iq2_xxs"];

/** A disk so slow that the planner reads from it only when the memory leaves no other way. */
const LAST_RESORT_BYTES_PER_SEC = 1000;

/**
 * Plans from the best to the smallest. Experts go down one type at a time: gate and up before down, and late layers
 * before early ones, which is the order in which llama.cpp's own mixes give up bits. All else is a small part of a
 * MoE model that every token reads, so it stays at 8 bits.
 */
export function ladderOf(layers: readonly number[], hasImportance: boolean): Rule[][] {
  const plans: Rule[][] = [[{ tensors: "all", type: "keep" }]];
  let above: Rule["type"] = "keep";
  for (const type of hasImportance ? RUNGS_WITH_IMPORTANCE : RUNGS) {
    for (const tensors of ["expert_gate_up", "expert_down"] as const) {
      for (const first of layers.toReversed()) {
        const rules = (gateUp: Rule["type"], down: Rule["type"]): Rule[] => [
          { tensors: "all", type: "q8_0" },
          { tensors: "expert_gate_up", type: gateUp },
          { tensors: "expert_down", type: down },
        ];
        const isDown = tensors === "expert_down";
        if (first === layers[0]) plans.push(rules(type, isDown ? type : above));
        else plans.push([...rules(isDown ? type : above, above), { tensors, layers: { first, last: Infinity }, type }]);
      }
    }
    above = type;
  }
  return plans;
}

function isResident(layout: ModelLayout, facts: NodeFacts[], { replicas }: PlaceOptions): boolean {
  const nodes = facts.map((node) => ({ ...node, diskBytesPerSec: LAST_RESORT_BYTES_PER_SEC }));
  return planPlacement(layout, nodes, { replicas }).prediction.diskBytesPerToken === 0;
}

/** The best plan whose experts the cluster holds in memory, and the budgets that decided it. */
export async function fitPlan(
  source: SourceModel,
  cluster: Cluster,
  options: PlaceOptions & { hasImportance: boolean },
): Promise<{ variant: Variant; budgetBytes: number }> {
  const layers = source.layout.layers.map(({ index }) => index);
  const plans = ladderOf(layers, options.hasImportance);
  const attempt = async (at: number): Promise<{ variant: Variant; budgetBytes: number; fits: boolean }> => {
    const variant = applyPlan(source, plans[at] as Rule[], { shrinkOnly: true });
    // A budget such as 50% is a share of the source's experts, whatever the variant's size.
    const sized = { ...variant.layout, expertBytes: source.layout.expertBytes };
    const { facts } = await placeModel(sized, cluster, { ...options, placement: "local", remember: false });
    const budgetBytes = sum(facts.map((node) => node.budgetBytes));
    return { variant, budgetBytes, fits: isResident(variant.layout, facts, options) };
  };

  let best = await attempt(plans.length - 1);
  if (!best.fits) {
    const [needs, has] = [best.variant.layout.expertBytes, best.budgetBytes].map((bytes) => formatBytes(bytes));
    const message = `no plan fits: the smallest has ${needs} of experts, and the cluster has ${has} for them`;
    throw new TitanError("over_budget", `${message}${cluster.workers.length ? ", less a reserve for failover" : ""}`, {
      hint: `Add a worker${options.hasImportance ? "" : ", pass --imatrix for smaller types"}, or choose a --type and let some experts stream from disk.`,
    });
  }
  for (let [low, high] = [0, plans.length - 1]; low < high; ) {
    const middle = (low + high) >> 1;
    const tried = await attempt(middle).catch((error: unknown) => {
      if (!(error instanceof TitanError && error.code === "over_budget")) throw error;
    });
    if (tried?.fits) [best, high] = [tried, middle];
    else low = middle + 1;
  }
  return best;
}
