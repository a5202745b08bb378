import { predict } from "./cost-model.js";
import type { NodeFacts } from "./facts.js";
import { batchMs } from "./layer-cost.js";
import type { Placement } from "./placement.js";
import { budgetStages } from "./plan-stages.js";
import { predictStages } from "./stage-cost.js";
import type { StageProblem } from "./stage-memory.js";

/** How often a head's guess is taken to be right, given that those before it were. */
export const ASSUMED_ACCEPTANCE = 0.7;
const DEPTHS = [1, 2, 3];

/**
 * How many times faster one answer is with a draft head, at the best depth. A step's round trips and dense weights are
 * paid once, and each guess brings its own experts. It is 1 where that does not pay, since Titan then stops guessing.
 */
export function draftGain(problem: StageProblem, placement: Placement | Pick<Placement, "stages">): number {
  const { layout, nodes, hasDraftHead, sequences = 1 } = problem;
  if (!hasDraftHead || sequences > 1) return 1;
  const stages = placement.stages && budgetStages(problem, placement.stages);
  const stepMs = (rows: number): number => {
    const step = { ...problem, sequences: rows };
    const { decodeTokensPerSec } = stages ? predictStages(step, stages, 1) : predict(step, placement as Placement);
    return (1000 * rows) / decodeTokensPerSec;
  };
  // A guess reads about one block, and the output matrix.
  const { expertsUsed = 0, bytesPerExpert = 0 } = layout.layers.at(-1) ?? {};
  const guessBytes = (layout.blockDenseBytes.at(-1) ?? 0) + expertsUsed * bytesPerExpert + layout.outputBytes;
  const [plainMs, guessMs] = [stepMs(1), batchMs(nodes[0] as NodeFacts, guessBytes, 0)];
  const tokensAt = (depth: number): number => (1 - ASSUMED_ACCEPTANCE ** (depth + 1)) / (1 - ASSUMED_ACCEPTANCE);
  return Math.max(1, ...DEPTHS.map((depth) => (tokensAt(depth) * plainMs) / (stepMs(1 + depth) + depth * guessMs)));
}
