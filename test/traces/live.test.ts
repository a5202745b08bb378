import { join } from "node:path";
import { beforeAll, describe, expect, test } from "vitest";
import { generate } from "../../coordinator/scheduling/generate.js";
import { tracePrompt, tracingOptions } from "../../lab/traces/collect.js";
import { measureSpeeds } from "../../lab/traces/measure-speeds.js";
import { fitPredictor } from "../../lab/traces/predictors.js";
import { scorePredictor } from "../../lab/traces/recall.js";
import { simulate } from "../../lab/traces/simulate.js";
import { matchModel } from "../../lab/traces/trace.js";
import { readLayout } from "../../models/read-layout.js";
import { toSpec, writePredictorFile } from "../../models/routing/predictor-file.js";
import { shapeOf } from "../../models/routing/shape.js";
import { generatedModel } from "../support/generated-models.js";
import { tokenize, withLoaded } from "../support/logits.js";
import { realModel } from "../support/real-model.js";
import { scratchDir } from "../support/scratch.js";
import { share, useWorkers, variedTokens } from "../support/sharding.js";
import { traceOf } from "./synthetic.js";

const workers = useWorkers(1);
const COMMON = { threads: 1, cold: true };

/** A model's trace of some prompts, and a way to answer the same prompts live. */
async function traced(path, prompts, maxTokens) {
  const layout = await readLayout(path);
  const request = { maxTokens, sampling: { temperature: 1, seed: 3 } };
  const made = await withLoaded(path, { ...COMMON, ...tracingOptions(layout) }, async (model) => {
    const all = [];
    for (const tokens of prompts) {
      all.push({ name: "p", family: "all", split: "fit", ...(await tracePrompt(model, tokens, request)).arrays });
    }
    return all;
  });
  const live = (options, prepare?) =>
    withLoaded(path, { ...COMMON, predictor: "none", ...options }, async (model) => {
      prepare?.(model);
      for (const tokens of prompts) await generate(model, { ...request, reuse: false, prompt: { tokens, stops: [] } });
      return model.usage();
    });
  return { layout, live, trace: matchModel(traceOf(shapeOf(layout), made), layout) };
}

async function expectSameMisses({ trace, live }, settings, prepare?) {
  for (const { capacity, memory, policy } of settings) {
    const [{ misses, residentHits, diskBytes }] = (await live({ capacity, memory, policy }, prepare)).nodes;
    const axes = { capacity: capacity && [capacity], memory: memory && [memory], policy: [policy] };
    const [row] = (await simulate(trace, { ...axes, warm: true })).results;
    const simulated = [row.misses, row.accesses, Math.round(row.bytes_per_token * row.tokens)];
    expect(simulated, JSON.stringify(axes)).toEqual([misses, misses + residentHits, diskBytes]);
  }
}

describe("a generated model with a dense layer and experts of two sizes", () => {
  let subject;
  beforeAll(async () => {
    const expertType = (layer) => (layer % 2 ? "q4_0" : "q8_0");
    const path = await generatedModel("deepseek2", { layers: 5, expertType });
    subject = await traced(path, [variedTokens(30, 320), variedTokens(9, 320, 1)], 25);
  });

  test("simulated misses equal the live run's, in whatever order reads land", async () => {
    const sizes = [{ capacity: 4 }, { capacity: 9 }, { memory: share(0.15) }, { memory: share(0.6) }];
    const settings = sizes.flatMap((size) => ["decay", "lru", "lfu"].map((policy) => ({ ...size, policy })));
    await expectSameMisses(subject, settings, (model) => model.engine.injectReadFaults({ seed: 1, maxDelayMs: 0.3 }));
  });

  test("and so do each node's in a cluster", async () => {
    const options = { placement: "striped", workerMemory: share(0.2) };
    const { nodes } = await subject.live({ ...options, memory: share(0.2), connected: workers() });
    const machines = { cluster: workers(), described: undefined };
    const axes = { ...options, placement: ["striped"], memory: [share(0.2)], layout: subject.layout, machines };
    const [row] = (await simulate(subject.trace, { ...axes, warm: true, wire: "exact" })).results;
    expect(row.nodes.map((node) => node.misses)).toEqual(nodes.map((node) => node.misses));
  });

  test("the trace's probabilities sum to 1, and rank the chosen experts first", () => {
    const { topk, probs } = subject.trace.prompts[0];
    for (let row = 0; row < topk.length / 4; row++) {
      const own = [...probs.subarray(16 * row, 16 * row + 16)];
      expect(own.reduce((a, b) => a + b)).toBeCloseTo(1, 5);
      expect([...topk.subarray(4 * row, 4 * row + 4)].map((expert) => own[expert])).toEqual(
        own.sort((a, b) => b - a).slice(0, 4),
      );
    }
  });

  test.each([
    ["lookahead", 1],
    ["previous-token", 1],
    ["previous-rank", 1],
    ["transition", 1],
    ["transition", 3],
    ["probe", 2],
  ])("%s at depth %i guesses live as it does in a replay", async (kind, depth) => {
    const { trace, live } = subject;
    let [spec, predictor] = [{ kind }, kind];
    if (kind === "transition" || kind === "probe") {
      const fitted = await fitPredictor(trace, kind, depth);
      [spec, predictor] = [toSpec(fitted), { file: join(scratchDir(), "predictor.npz") }];
      await writePredictorFile(predictor.file, fitted);
    }
    const { guessedRight, guessedFor, nodes } = await live({ predictor, prefetchWidth: 4, capacity: 8 });
    expect(guessedRight / guessedFor).toBe((await scorePredictor(trace, kind, spec, [4])).scores[0].recall);
    expect(nodes[0].prefetchIssued + nodes[0].prefetchDuplicate).toBeGreaterThan(0);
  });

  test("measured speeds are usable numbers", async () => {
    const { storage, compute } = await measureSpeeds(subject.layout, { threads: 1, backend: "cpu" });
    const { name, ...disk } = storage;
    for (const value of Object.values({ ...disk, ...compute })) expect(value).toBeGreaterThanOrEqual(0);
    expect(storage.msPerByte + storage.latencyMs).toBeGreaterThan(0);
    expect(compute.layerMs).toBeGreaterThan(0);
  });
});

test("on the real model, simulated misses equal the live run's", async (context) => {
  const path = await realModel("q4_0");
  if (!path) return context.skip("the real model is not available");
  const subject = await traced(path, [await tokenize(path, "The sky is blue because")], 8);
  await expectSameMisses(subject, [
    { memory: share(0.3), policy: "decay" },
    { capacity: 10, policy: "lru" },
  ]);
});
