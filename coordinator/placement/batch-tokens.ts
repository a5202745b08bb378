import type { ModelLayout } from "../../models/layout.js";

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
