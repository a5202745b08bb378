import { log } from "../../core/log.js";
import { formatBytes } from "../../core/units.js";
import { tensorBytes } from "../gguf/ggml-types.js";
import type { ImportPlan } from "./plan.js";
import type { SourceTensor } from "./safetensors.js";

/** Less growth than this, such as FP8's sixteenth in Q8_0, is no reason to look for another download. */
const NOTABLE_GROWTH = 1.08;

/** What to tell the user before an import that makes the weights larger, as one from 2-bit MLX doubles them. */
export function growthWarning({ name, tensors, isDefault }: ImportPlan): string | undefined {
  // Whoever names a type has chosen its size.
  if (!isDefault) return undefined;
  const matrices = tensors.filter(({ role }) => role !== "precise");
  const sources = new Set<SourceTensor | undefined>(
    matrices.flatMap(({ runs }) =>
      runs.flatMap(({ weight: { values, affine, scaled } }) => [
        values,
        affine?.scales,
        affine?.biases,
        scaled?.scales,
      ]),
    ),
  );
  const before = [...sources].reduce((sum, source) => sum + (source?.bytes ?? 0), 0);
  const after = matrices.reduce((sum, { type, shape }) => sum + tensorBytes(type, shape), 0);
  if (after < before * NOTABLE_GROWTH) return undefined;
  return (
    `importing ${name} grows its weights by ${Math.round(100 * (after / before - 1))}%, ` +
    `from ${formatBytes(before)} to ${formatBytes(after)}. A GGUF of the same precision would be smaller.`
  );
}

export function warnOfGrowth(plan: ImportPlan): void {
  const warning = growthWarning(plan);
  if (warning) log.warn(warning);
}
