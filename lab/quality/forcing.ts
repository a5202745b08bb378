import { feed, feedAll } from "../../coordinator/inference/feed.js";
import type { LoadedModel } from "../../coordinator/inference/loaded-model.js";
import { type Usage, usageSince } from "../../coordinator/inference/usage.js";
import { TitanError } from "../../core/errors.js";
import { type Distribution, encodeLogits } from "./distribution.js";
import { scoredPart } from "./windows.js";

/** Logits that one step may return. More make fewer steps, each of which reads a streamed model's experts again. */
const MAX_LOGIT_BYTES = 64e6;

export interface Forcing {
  /** Feeds the scored tokens one at a time, as generation does. */
  decode: boolean;
  signal?: AbortSignal | undefined;
  /** Called after each step that scored tokens. */
  onStep?: ((usage: Usage) => void) | undefined;
}

/** The `maxOutputs` to load a model with. */
export function outputsPerStep(windowTokens: number, vocabularySize: number, decode: boolean): number {
  const { count } = scoredPart(windowTokens);
  return decode ? 1 : Math.ceil(count / Math.ceil((4 * vocabularySize * count) / MAX_LOGIT_BYTES));
}

/** Feeds a window, and yields what the model expected of each scored token. Each is valid until the next. */
export async function* forceWindow(
  model: LoadedModel,
  window: readonly number[],
  { decode, signal, onStep }: Forcing,
): AsyncGenerator<Distribution> {
  const { first } = scoredPart(window.length);
  const codes = new Uint16Array(model.engine.vocabularySize());
  await feedAll(model, window.slice(0, first), { outputs: "none", signal });
  const chunk = decode ? 1 : model.plan.context.maxOutputs;
  let before = model.usage();
  const steps = feed(model, window.slice(first, -1), { from: first, chunk, outputs: "all", logits: true, signal });
  for await (const { entry, logits } of steps) {
    const now = model.usage();
    onStep?.(usageSince(now, before));
    before = now;
    for (let row = 0; row < entry.outputs; row++) {
      const own = logits.subarray(row * codes.length, (row + 1) * codes.length);
      const distribution = encodeLogits(own, window[entry.position + row + 1] as number, codes);
      if (!Number.isFinite(distribution.nll)) {
        throw new TitanError("data_loss", `${model.plan.layout.files[0]?.path} gives logits that are not finite`, {
          hint: "The file is damaged, or quantised past what the model bears.",
        });
      }
      yield distribution;
    }
  }
}
