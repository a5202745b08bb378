/**
 * The slot cache's hit rate in decode, with `resident` of a node's experts in memory and `sparsity` = experts / k.
 * A fit to published replays, within 2 points of each: Granite (sparsity 4) hits 0.43, 0.76 and 0.94 with a quarter,
 * a half and three quarters resident, and OLMoE (sparsity 8) 0.574, 0.799 and 0.930. The gain from sparsity is
 * extrapolated by one more doubling and no further.
 */
export function expectedHitRate(resident: number, sparsity: number): number {
  if (!(resident < 1)) return 1;
  const absent = 1 - resident;
  const doublings = Math.min(2, Math.max(0, Math.log2(sparsity / 4)));
  return 1 - absent ** (2 + 2.3 * doublings * absent ** 3);
}

/** The slots that go to reading ahead, as a part of all slots for each part of the experts that is absent. */
const GUESS_SLOTS = 0.1;
/** Wrong guesses are read too. */
export const READS_PER_MISS = 1.1;

/** The same for a running engine. */
export function cacheHitRate(resident: number, sparsity: number): number {
  return resident < 1 ? expectedHitRate(resident * (1 - GUESS_SLOTS * (1 - resident)), sparsity) : 1;
}
