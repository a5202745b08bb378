import { feedAll } from "../../coordinator/inference/feed.js";
import { loadModel } from "../../coordinator/inference/load.js";
import type { LoadedModel } from "../../coordinator/inference/loaded-model.js";
import type { LoadOptions } from "../../coordinator/inference/options.js";
import { type NodeUsage, timeSplit, usageSince } from "../../coordinator/inference/usage.js";
import { scatter } from "../../coordinator/placement/deal.js";
import { median, sum } from "../../core/statistics.js";
import type { ModelLayout } from "../../models/layout.js";
import { shapeOf } from "../../models/routing/shape.js";
import { type Compute, denseBytesPerLayer, type Storage } from "./speeds.js";

const TOKENS = 14;
const PREFILL_ROWS = 32;
const MANY_READERS = 4;
const ALONE = { workers: [], absent: [], close: async (): Promise<void> => {} };

export interface Speeds {
  storage: Storage;
  compute: Compute;
}

/** One step. `otherMs` is what a sharded layer takes besides its kernel and its disk, and `outerMs` the call itself. */
type Sample = NodeUsage & Record<"denseMs" | "otherMs" | "outerMs", number>;

function typical(samples: Sample[], value: (sample: Sample) => number): number {
  const values = samples.map(value).filter(Number.isFinite);
  return Math.max(0, median(values) || 0);
}

async function sample(model: LoadedModel, position: number, count: number): Promise<Sample> {
  const words = model.engine.vocabularySize();
  const tokens = Array.from({ length: count }, (_, at) => Math.floor(scatter(4, position, at) * words));
  await model.sequences.rollback(0, position);
  const [startMs, before] = [performance.now(), model.usage()];
  await feedAll(model, tokens, { from: position, sample: true, signal: model.plan.options.signal });
  const usage = usageSince(model.usage(), before);
  const node = usage.nodes[0] as NodeUsage;
  const { denseMs, expertMs } = timeSplit(usage);
  return { ...node, denseMs, otherMs: expertMs - node.computeMs, outerMs: performance.now() - startMs - usage.stepMs };
}

/** Feeds varied tokens, each twice: the first time it reads experts, and the second time it finds them all. */
async function trial(
  layout: ModelLayout,
  options: LoadOptions,
): Promise<Record<"reading" | "resident" | "batch", Sample[]>> {
  // Under another name, so that these tokens do not replace the model's saved hot set.
  const model = await loadModel(
    { ...layout, name: `${layout.name} (timed)` },
    { ...options, connected: ALONE, cold: true, ctx: 256 },
  );
  try {
    await model.engine.setSampler(0, { temperature: 0 }, []);
    const [reading, resident]: [Sample[], Sample[]] = [[], []];
    for (let position = 0; position < TOKENS; position++) {
      reading.push(await sample(model, position, 1));
      resident.push(await sample(model, position, 1));
    }
    const batch = options.readers === 1 ? [] : [await sample(model, TOKENS, PREFILL_ROWS)];
    // The first steps also touch their memory for the first time.
    return { reading: reading.slice(3), resident: resident.slice(3), batch };
  } finally {
    await model.close();
  }
}

/** Times this machine with the model itself, in three short runs with room for little more than one token's experts. */
export async function measureSpeeds(
  layout: ModelLayout,
  options: Pick<LoadOptions, "threads" | "backend" | "pageCache" | "wire" | "signal">,
): Promise<Speeds> {
  const { layers, experts, k } = shapeOf(layout);
  const small: LoadOptions = { ...options, capacity: k, predictor: "none" };
  const single = await trial(layout, { ...small, readers: 1 });
  const many = await trial(layout, { ...small, readers: MANY_READERS });
  const capacity = Math.max(k, Math.min(experts - 1, k + Math.ceil(k / 2)));
  const ahead = await trial(layout, { ...options, capacity, prefetchWidth: k, readers: MANY_READERS });
  const expertBytes = sum(layout.layers.map((layer) => layer.bytesPerExpert)) / layers;
  const readsPerExpert = layout.layers[0]?.parts.length ?? 1;

  // One reader waits before every read. Many wait only before each layer's first.
  const aloneMs = typical(single.reading, (step) => step.diskMs / step.misses);
  const queuedMs = typical(many.reading, (step) => step.diskMs / step.misses);
  const waitsWhenQueued = typical(many.reading, (step) => Math.min(1, layers / step.misses));
  const latencyMs = Math.max(0, aloneMs - queuedMs) / Math.max(0.5, readsPerExpert - waitsWhenQueued);
  const transferMs = Math.max(0, queuedMs - latencyMs * waitsWhenQueued);

  const calm = [...single.resident, ...many.resident];
  const denseMs = typical(calm, (step) => step.denseMs);
  const computeMs = typical(calm, (step) => step.computeMs);
  const otherMs = typical(calm, (step) => step.otherMs);
  const lostMs = (step: Sample): number => step.denseMs + step.computeMs - denseMs - computeMs;
  const overlapMs = (step: Sample): number => step.diskMs - step.stallMs;
  const interference = Math.min(
    1,
    typical(ahead.reading, (step) => lostMs(step) / overlapMs(step)),
  );
  const waveMs = typical(
    many.reading,
    (step) => (lostMs(step) + step.otherMs - otherMs - interference * overlapMs(step)) / step.misses,
  );

  const blockBytes = layers * denseBytesPerLayer(layout);
  const headMs = (denseMs * layout.outputBytes) / (blockBytes + layout.outputBytes);
  const batches = [...many.batch, ...ahead.batch];
  return {
    storage: {
      name: "measured",
      latencyMs,
      expertMs: 0,
      msPerByte: transferMs / expertBytes,
      readsPerExpert,
      interference,
    },
    compute: {
      layerMs: (denseMs - headMs + otherMs) / layers,
      layerRowMs: typical(batches, (step) => (step.denseMs - headMs) / layers / PREFILL_ROWS),
      msPerByte: Math.max(0, computeMs / layers - waveMs) / (k * expertBytes),
      rowMsPerByte: typical(batches, (step) => step.computeMs / step.expertRows / expertBytes),
      stepMs: headMs + typical(calm, (step) => step.outerMs),
      waveMs,
      guessMs: typical(ahead.resident, (step) => (step.otherMs - otherMs) / layers),
    },
  };
}
