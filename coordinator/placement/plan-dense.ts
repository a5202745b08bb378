import { TitanError } from "../../core/errors.js";
import { sum } from "../../core/statistics.js";
import { formatBytes } from "../../core/units.js";
import { requireExperts } from "../../models/layout.js";
import { type ChoiceOptions, checkForcedStages, requireCuts } from "./choose-plan.js";
import { kvBytesOf } from "./kv-cache.js";
import { leftOutOf, type Plan, type PreviousPlan, TOLERANCE } from "./plan-placement.js";
import { budgetStages, chooseStages, stagedPlan } from "./plan-stages.js";
import { explainStages } from "./reason.js";
import { predictStages } from "./stage-cost.js";
import { blocksBytes, type StageProblem } from "./stage-memory.js";

function doesNotFit(problem: StageProblem, nodes: StageProblem["nodes"], obstacle = ""): TitanError {
  const { layout, contextTokens } = problem;
  const parts = `weights ${formatBytes(sum(layout.blockDenseBytes))}, KV cache for ${contextTokens} tokens ${formatBytes(kvBytesOf(layout, contextTokens))}`;
  const needs = `its layers need ${formatBytes(blocksBytes(layout, contextTokens))} in memory (${parts})`;
  const each = nodes.map(({ name, budgetBytes }) => `${name} ${formatBytes(budgetBytes)}`).join(", ");
  const total = formatBytes(sum(nodes.map(({ budgetBytes }) => budgetBytes)));
  const has = nodes.length === 1 ? `the coordinator can give ${total}` : `the nodes can give ${total} (${each})`;
  return new TitanError("over_budget", `${layout.name} is a dense model: ${needs}, and ${has}${obstacle}`, {
    hint: "Add a worker, raise --memory, lower --ctx or --cache-type, or choose a smaller quantization. Only routed experts can stream from disk.",
  });
}

function checkOptions({ layout, capacity }: StageProblem, { placement, replicas }: ChoiceOptions): void {
  const hint = "Leave it out: a dense model runs on one machine or on stages.";
  if (placement === "layers" || placement === "striped") requireExperts(layout, `--placement ${placement}`, hint);
  if (capacity !== undefined) requireExperts(layout, "--capacity", hint);
  if (replicas) requireExperts(layout, "--replicas", hint);
}

/** A dense model reads all its weights for each token, so they must all be in memory: on one machine, or on stages. */
export function planDense(problem: StageProblem, options: ChoiceOptions, previous?: PreviousPlan): Plan {
  const { layout, nodes } = problem;
  const { placement, localWorkers = false } = options;
  checkOptions(problem, options);
  const alone = budgetStages(problem, [{ node: 0, first: 0, end: layout.blockCount }]);
  const local = (why: string): Plan => {
    if (!alone) throw doesNotFit(problem, nodes.slice(0, 1));
    const {
      stages: _,
      failover: __,
      ...plan
    } = stagedPlan(problem, alone, `Stay local: ${why}. The model is dense, and fits in memory.`);
    const leftOut = leftOutOf(plan.nodes, () => "the plan stays local");
    return { ...plan, kind: "local", alternatives: [{ kind: "local", prediction: plan.prediction }], leftOut };
  };
  if (placement === "local") return local("--placement asks for it");
  if (placement === "auto" && (nodes.length === 1 || !options.stages)) return local("there is no worker to use");

  const forced = placement === "stages";
  if (!forced && alone && options.cuts?.allowed.length === 0) return local("it cannot be cut into stages");
  const allowed = requireCuts(layout, options.cuts);
  if (forced) checkForcedStages(problem, options, allowed?.length ?? layout.blockCount);
  const stages = chooseStages(problem, { everyWorker: forced || localWorkers, even: localWorkers, allowed, previous });
  if (!stages) {
    if (alone && !forced) return local("no stage fits a worker");
    const enough = sum(nodes.map(({ budgetBytes }) => budgetBytes)) >= blocksBytes(layout, problem.contextTokens);
    throw doesNotFit(problem, nodes, enough ? ", but no cut between layers fits their memory and disks" : "");
  }
  const staged = (why: string): Plan => stagedPlan(problem, stages, explainStages(stages, why));
  if (forced) return staged("--placement asks for it");
  if (localWorkers) return staged("local workers always get a share");
  if (!alone) return staged("it is dense, and too large for the coordinator alone");
  const [own, pooled] = [alone, stages].map((cut) => predictStages(problem, cut).decodeTokensPerSec) as [
    number,
    number,
  ];
  return pooled * (1 - TOLERANCE) > own ? staged("the workers are faster") : local("one machine is as fast");
}
