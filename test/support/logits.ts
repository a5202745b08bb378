import { forcedLogits } from "../../coordinator/inference/feed.js";
import { loadModel, NO_WORKERS } from "../../coordinator/inference/load.js";
import { withProbe } from "../../coordinator/inference/model-file.js";
import type { LoadOptions } from "../../coordinator/inference/options.js";
import { klDivergence } from "../../lab/common/kl-divergence.js";
import { readLayout } from "../../models/read-layout.js";

/** Passes a loaded model to `use`. By default: the CPU, the exact wire, no workers, and patience with slow ones. */
export async function withLoaded(path, options: LoadOptions, use) {
  const alone = options.localWorkers === undefined && options.cluster === undefined && { connected: NO_WORKERS };
  const defaults: LoadOptions = { backend: "cpu", wire: "exact", hedge: false, ctx: 1024, ...alone };
  const model = await loadModel(await readLayout(path), { ...defaults, ...options });
  try {
    return await use(model);
  } finally {
    await model.close();
  }
}

export async function tokenize(path, text): Promise<number[]> {
  return withProbe(await readLayout(path), { backend: "cpu" }, (probe) => probe.tokenize(text));
}

/** One row of the vocabulary for each token. Those after `promptTokens` are fed one at a time. */
export async function allLogits(model, tokens, promptTokens?): Promise<Float32Array> {
  const parts = [];
  for await (const part of forcedLogits(model, tokens, { promptTokens })) parts.push(Buffer.from(part.buffer));
  return new Float32Array(Uint8Array.from(Buffer.concat(parts)).buffer);
}

export function logitsOf(path, tokens, { promptTokens, ...options }: LoadOptions = {}): Promise<Float32Array> {
  const maxOutputs = Math.min(512, tokens.length);
  return withLoaded(path, { maxOutputs, ...options }, (model) => allLogits(model, tokens, promptTokens));
}

/** The mean KL divergence over `rows` tokens. */
export function meanKl(reference, other, rows) {
  const row = (logits, at) => logits.subarray((at * logits.length) / rows, ((at + 1) * logits.length) / rows);
  return (
    Array.from({ length: rows }, (_, at) => klDivergence(row(reference, at), row(other, at))).reduce((a, b) => a + b) /
    rows
  );
}
