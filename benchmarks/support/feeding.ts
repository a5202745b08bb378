import { feedAll } from "../../coordinator/inference/feed.js";
import { loadModel, NO_WORKERS } from "../../coordinator/inference/load.js";
import { usageSince } from "../../coordinator/inference/usage.js";
import { readLayout } from "../../models/read-layout.js";

/** Loads with the defaults that users get, and waits for the background fill. */
export async function loadSettled(path, options) {
  const alone = options.localWorkers === undefined && options.cluster === undefined && { connected: NO_WORKERS };
  const model = await loadModel(await readLayout(path), { ctx: 1024, cold: true, ...alone, ...options });
  await model.settle();
  return model;
}

/** Feeds `tokens[from]` up to `to`, `each` to a step. Returns the usage, with `ms` and `rate` in tokens a second. */
export async function feed(model, tokens, from, to, each) {
  await model.sequences.rollback(0, from);
  const [before, startMs] = [model.usage(), performance.now()];
  await feedAll(model, tokens.slice(from, to), { from, chunk: each, outputs: each === 1 ? "all" : "last" });
  const ms = performance.now() - startMs;
  return { ...usageSince(model.usage(), before), ms, rate: (1000 * (to - from)) / ms };
}

export const prefill = (model, tokens, count) => feed(model, tokens, 0, count, model.plan.context.chunkTokens);
export const decode = (model, tokens, from, count) => feed(model, tokens, from, from + count, 1);
