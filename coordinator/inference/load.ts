import { TitanError, toTitanError } from "../../core/errors.js";
import { log } from "../../core/log.js";
import type { ModelLayout } from "../../models/layout.js";
import type { Probe } from "../../native/engine.js";
import { defaultThreads } from "../../native/threads.js";
import { planLoad } from "./load-plan.js";
import { LoadedModel } from "./loaded-model.js";
import { withProbe } from "./model-file.js";
import type { LoadOptions } from "./options.js";
import { reachWorkers } from "./workers.js";

function checkContext({ contextLength, name }: ModelLayout, ctx: number | undefined): void {
  if (ctx === undefined || ctx <= contextLength) return;
  log.warn(`${name} was trained on ${contextLength} tokens, so its answers may fall apart in a context of ${ctx}`);
}

/**
 * Loads a model on the coordinator and its workers, and sends them what they lack. The caller closes it.
 * `tailor` may look at the vocabulary first, to size the context for a prompt.
 */
export async function loadModel(
  layout: ModelLayout,
  given: LoadOptions = {},
  tailor?: (probe: Probe, layout: ModelLayout) => Promise<LoadOptions>,
): Promise<LoadedModel> {
  checkContext(layout, given.ctx);
  // Processes that share cores would spin against each other at every barrier.
  const eachThreads = given.localWorkers
    ? Math.max(1, Math.floor(defaultThreads() / (given.localWorkers + 1)))
    : undefined;
  const cluster = await reachWorkers({ ...given, threads: given.threads ?? eachThreads });
  try {
    const { backend, threads, memory } = cluster.config?.coordinator ?? {};
    const settled = {
      ...given,
      backend: given.backend ?? backend,
      threads: given.threads ?? eachThreads ?? threads,
      memory: given.memory ?? (given.capacity === undefined ? memory : undefined),
    };
    const plan = await withProbe(layout, settled, async (probe) =>
      planLoad(layout, { ...settled, ...(await tailor?.(probe, layout)) }, cluster, probe),
    );
    return await LoadedModel.start(plan);
  } catch (thrown) {
    await cluster.close();
    const error = toTitanError(thrown);
    if (error.code !== "unsupported" || error.hint || !error.message.includes("expert block")) throw error;
    throw new TitanError("unsupported", `${layout.architecture}: ${error.message}`, {
      hint: "This architecture runs only on a machine that holds all of it: use --placement local, or --stock.",
    });
  }
}
