import { sum } from "../../core/statistics.js";
import { isDense, type ModelLayout } from "../../models/layout.js";
import { type Prediction, predictFractions } from "./cost-model.js";
import { DEFAULT_PROMPT_TOKENS, type NodeFacts, type Problem } from "./facts.js";
import { detoursOf, hopBytes, ringMs } from "./hops.js";
import type { Stage } from "./placement.js";
import { stageLayout } from "./stage-memory.js";

/** Below this, a step's fixed costs outweigh what more overlap gains. */
const MIN_BATCH_TOKENS = 64;
/** Kernels apply an expert to a tile of rows at once, so fewer rows than a tile take nearly as long. */
const TILES = { cpu: { rows: 16, maxTokens: 128 }, gpu: { rows: 32, maxTokens: 512 } };

/** The smallest micro-batch that is worth a stage's while: one that gives each expert a tile of rows. */
export function minBatchTokens({ layers }: ModelLayout, onGpu: boolean): number {
  const { rows, maxTokens } = onGpu ? TILES.gpu : TILES.cpu;
  const filling = layers.map(({ expertCount, expertsUsed }) => (rows * expertCount) / expertsUsed);
  return Math.min(maxTokens, Math.ceil(Math.max(MIN_BATCH_TOKENS, ...filling)));
}

/** Prefill's micro-batches overlap across stages. They are larger where each one reads experts from disk again. */
const STREAMING_BATCH_ROWS = 512;

export interface BudgetedStage extends Stage {
  /** Memory for its experts. */
  budgetBytes: number;
  /** Whether llama.cpp holds them, with no slot cache. */
  whole: boolean;
}

/** For batches that follow each other through stages which take `workMs`: one's way through, and the gap between two. */
function flow(problem: Problem, stages: Stage[], workMs: number[], rows: number): { throughMs: number; gapMs: number } {
  const facts = stages.map(({ node }) => problem.nodes[node] as NodeFacts);
  const workers = stages.flatMap(({ node }) => (node === 0 ? [] : [node]));
  const machineMs = facts.map(({ machine }) =>
    sum(facts.map((other, at) => (other.machine === machine ? (workMs[at] ?? 0) * other.machineShare : 0))),
  );
  return { throughMs: sum(workMs) + ringMs(problem, workers, rows), gapMs: Math.max(...workMs, ...machineMs) };
}

/** Prices each stage as a model that runs alone on its node, and joins them into a pipeline of up to `steps` at once. */
export function predictStages(problem: Problem, stages: BudgetedStage[], steps: number = stages.length): Prediction {
  const { layout, nodes, sequences = 1, promptTokens = DEFAULT_PROMPT_TOKENS } = problem;
  const groups = Math.min(sequences, steps);
  const groupRows = sequences / groups;
  const resident = stages.every(({ whole }) => whole);
  const batchRows = resident ? minBatchTokens(layout, nodes[0]?.cpuThreads === 0) : STREAMING_BATCH_ROWS;
  const batches = Math.ceil(promptTokens / batchRows);
  const rows = promptTokens / batches;
  const parts = stages.map((stage) => {
    const part = stageLayout(layout, stage);
    const alone = {
      ...problem,
      layout: part,
      nodes: [nodes[stage.node] as NodeFacts],
      sequences: groupRows,
      batchRows,
    };
    const own = [1];
    const memory = { whole: part.layers.map(() => stage.whole), arenaBytes: [stage.budgetBytes] };
    const usedBytes = isDense(layout)
      ? sum(part.blockDenseBytes)
      : sum(part.layers.map((layer) => layer.expertsUsed * layer.bytesPerExpert));
    return {
      ...stage,
      usedBytes,
      ...predictFractions(
        alone,
        part.layers.map(() => own),
        memory,
      ),
    };
  });
  const decodeMs = parts.map((part) => (1000 * groupRows) / part.decodeTokensPerSec);
  const prefillMs = parts.map((part) => (1000 * rows) / part.prefillTokensPerSec);
  const decode = flow(problem, stages, decodeMs, groupRows);
  const prefill = flow(problem, stages, prefillMs, rows);
  const cached = parts.filter(({ whole }) => !whole);
  const missedBytes = sum(cached.map(({ usedBytes, hitRate }) => usedBytes * (1 - hitRate)));
  const [ends, detours] = [stages.length > 1 ? 2 : 0, detoursOf(nodes, stages).length];
  return {
    decodeTokensPerSec: (1000 * sequences) / Math.max(decode.throughMs, groups * decode.gapMs),
    prefillTokensPerSec: (1000 * promptTokens) / (prefill.throughMs + (batches - 1) * prefill.gapMs),
    hitRate: 1 - missedBytes / (sum(cached.map(({ usedBytes }) => usedBytes)) || 1),
    diskBytesPerToken: sum(parts.map((part) => part.diskBytesPerToken)),
    wireBytesPerToken: (ends + 2 * detours) * hopBytes(problem, 1),
    roundTripsPerToken: (ends && stages.length + detours) / 2 / groupRows,
    nodes: nodes.map((_, node) => {
      const { usedBytes = 0, hitRate = 1, diskBytesPerToken = 0 } = parts.find((part) => part.node === node) ?? {};
      return { workShare: usedBytes / sum(parts.map((part) => part.usedBytes)), hitRate, diskBytesPerToken };
    }),
  };
}
