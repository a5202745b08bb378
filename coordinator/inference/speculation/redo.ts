import type { StepEntry, StepResult } from "../../../native/engine.js";
import type { Executor, StepOptions } from "../sequences.js";

/**
 * Verifies drafts on a recurrent model that cannot take tokens back. A sequence with a wrong guess returns to a
 * checkpoint from before the step, in slot `firstSlot` plus its number, and reads the right ones again. If that fails,
 * the tokens that were drawn still hold, but the step's sequences are not `sound`.
 */
export async function stepAndRedo(
  executor: Executor,
  firstSlot: number,
  entries: StepEntry[],
  options: StepOptions,
): Promise<StepResult & { sound: boolean }> {
  const change = ({ sequence, position }: StepEntry, kind: "save" | "restore"): Promise<number> =>
    executor.change({ sequence, source: sequence, length: position, [kind]: firstSlot + sequence });
  const saving = entries.filter(({ drafted }) => drafted).map((entry) => change(entry, "save"));
  // A checkpoint that was not saved shows when it is restored.
  const [result] = await Promise.all([executor.step(entries, options), Promise.allSettled(saving)]);
  const again = entries.flatMap(({ sequence, position, tokens, drafted = 0 }, at): StepEntry[] => {
    const wrong = drafted - (result.accepted[at]?.length ?? 0);
    return wrong > 0
      ? [{ sequence, position, tokens: tokens.slice(0, -wrong), outputs: tokens.length - wrong, sample: false }]
      : [];
  });
  if (again.length === 0) return { ...result, sound: true };
  try {
    const lengths = await Promise.all(again.map((entry) => change(entry, "restore")));
    if (again.some(({ position }, at) => lengths[at] !== position)) return { ...result, sound: false };
    const { elapsedMs } = await executor.step(again, {});
    return { ...result, elapsedMs: result.elapsedMs + elapsedMs, sound: true };
  } catch {
    return { ...result, sound: false };
  }
}
