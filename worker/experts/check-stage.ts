import { TitanError } from "../../core/errors.js";
import { formatBytes } from "../../core/units.js";
import type { ContextOptions } from "../../native/engine.js";
import type { Stage__Output as Stage } from "../../proto/generated/titan/v1/Stage.js";
import type { ServiceContext } from "./service-context.js";

/** What llama.cpp notes about each token of a context, even where it allocates no cache. */
const CELL_BYTES = 48;

async function kvBytesOf(
  { native }: ServiceContext,
  { header, fileBytes, first, end, storedBlocks }: Stage,
  context: ContextOptions,
): Promise<number> {
  const stored = { header, fileBytes, objectsDir: "", records: [] };
  const options = { stored, paths: [], shardedLayers: [], backend: "cpu" as const, stock: false, repack: false };
  const probe = await native.loadProbe(options);
  try {
    const { kvBytes } = await probe.predictMemory({ ...context, threads: 1 });
    return (kvBytes * (end - first)) / storedBlocks;
  } finally {
    probe.dispose();
  }
}

/** llama.cpp allocates whatever context it is asked for, so the coordinator's estimate is not taken on trust. */
export async function checkStageContext(
  service: ServiceContext,
  stage: Stage,
  context: ContextOptions,
  budgetBytes: number,
): Promise<void> {
  const { contextTokens, chunkTokens, maxOutputs, sequences } = context;
  if (Math.min(contextTokens, chunkTokens, maxOutputs, sequences) < 1) {
    throw new TitanError("invalid_input", "the stage's context has room for no tokens, outputs or sequences");
  }
  if (contextTokens * CELL_BYTES <= budgetBytes && !((await kvBytesOf(service, stage, context)) > budgetBytes)) return;
  const message = `the KV cache of ${contextTokens} tokens does not fit this stage's ${formatBytes(budgetBytes)}`;
  throw new TitanError("over_budget", message, { hint: "Lower --ctx, or give the worker more memory." });
}
