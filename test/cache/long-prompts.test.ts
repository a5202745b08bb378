import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { feed, feedAll } from "../../coordinator/inference/feed.js";
import { NO_WORKERS } from "../../coordinator/inference/load.js";
import { planLoad } from "../../coordinator/inference/load-plan.js";
import { LoadedModel } from "../../coordinator/inference/loaded-model.js";
import { readModel } from "../../coordinator/inference/model-facts.js";
import { topologyOf } from "../../coordinator/inference/topology.js";
import { usageSince } from "../../coordinator/inference/usage.js";
import { streamingBatchTokens } from "../../coordinator/placement/long-steps.js";
import { gatherFacts } from "../../coordinator/placement/place-model.js";
import { sum } from "../../core/statistics.js";
import { readLayout } from "../../models/read-layout.js";
import { architectureModel, VOCABULARY } from "../support/every-architecture.js";
import { generatedModel } from "../support/generated-models.js";
import { meanKl, withLoaded } from "../support/logits.js";
import { scratchDir } from "../support/scratch.js";
import { bitsAfterPrompts, share, useWorkers, variedTokens } from "../support/sharding.js";

const workers = useWorkers(2);
/** As in a real model, the experts are large beside what a token needs while it is computed. */
const shape = { layers: 6, experts: 128, k: 2, width: 256, hidden: 256, heads: 1 };
const path = await generatedModel("qwen3moe", { ...shape, expertType: "f16" });
const { expertBytes } = await readLayout(path);
const PROMPT = variedTokens(2800, 320);
const QUARTER = { memory: share(1 / 4) };
const load = (options, use) =>
  withLoaded(path, { wire: "fast", ctx: 3072, threads: 1, cold: true, predictor: "none", ...options }, use);

/** The last token's logits, and what all nodes did until their caches had settled. */
async function read(model, tokens, options = {}) {
  const before = model.usage();
  let logits;
  for await (const step of feed(model, tokens, { logits: true, ...options })) logits = step.logits;
  await model.settle();
  const { nodes } = usageSince(model.usage(), before);
  const total = (counter) => sum(nodes.map((node) => node[counter]));
  return { logits, reads: total("diskBytes") / expertBytes, misses: total("misses"), failovers: total("failovers") };
}

/** The planner would fill one worker exactly, and a stage with no cache has nothing to lend. */
function evenStages() {
  const file = join(scratchDir(), "plan.yaml");
  const stages = ["local-1", "local-2", "coordinator"].map((node, at) => ({ node, blocks: `${2 * at}-${2 * at + 1}` }));
  writeFileSync(file, JSON.stringify({ version: 1, stages }));
  return { file };
}

/** A cache of a sixth can lend the memory for a step of over 1,700 tokens, and one of a quarter for all of the prompt. */
test.each([
  ["local", 2800],
  ["striped", 1700],
  ["stages", 1700],
])("placed as %s, a prompt of %i tokens reads each expert once", async (placement, length) => {
  const prompt = PROMPT.slice(0, length);
  const inChunks = await load({ ...QUARTER, chunk: 512 }, (model) => read(model, prompt));
  const three = {
    connected: workers(),
    memory: share(1 / 6),
    workerMemory: share(1 / 6),
    placement: placement === "stages" ? evenStages() : placement,
  };
  await load(placement === "local" ? QUARTER : three, async (model) => {
    expect(model.plan.engineContext.loan.fromTokens).toBeLessThan(length);
    const { logits, reads, failovers } = await read(model, prompt);
    expect(inChunks.reads).toBeGreaterThan(2);
    expect(reads).toBeLessThanOrEqual(1);
    expect(failovers).toBe(0);
    expect(meanKl(inChunks.logits, logits, 1)).toBeLessThan(1e-3);
  });
});

test("the cache lends a long step its memory, and gets it back with what decoding needs", async () => {
  await load(QUARTER, async (model) => {
    const { engine, plan } = model;
    const topic = () => read(model, PROMPT.slice(0, 12), { chunk: 1 });
    // With the cache full, the topic's experts land in every bank.
    await read(model, PROMPT.slice(0, 500));
    await topic();
    const [slots, { arenaBytes }] = [engine.auditSlots(), engine.cacheStatus()];

    await feedAll(model, PROMPT.slice(12, 512), { from: 12 });
    expect(engine.auditSlots()).toBe(slots);
    expect((await topic()).misses).toBe(0);

    const { fromTokens, bytesPerToken } = plan.engineContext.loan;
    await feedAll(model, PROMPT);
    const lentBytes = (arenaBytes * (slots - engine.auditSlots())) / slots;
    expect(lentBytes).toBeGreaterThanOrEqual((PROMPT.length - fromTokens) * bytesPerToken);
    await read(model, [PROMPT[0]]);
    expect([engine.auditSlots(), engine.cacheStatus().arenaBytes]).toEqual([slots, arenaBytes]);
    expect((await topic()).misses).toBe(0);
  });
});

test("a cache with no hot set is filled at the start, and the first prompt uses all of that", async () => {
  const unseen = await generatedModel("olmoe", { layers: 8, experts: 32 });
  await withLoaded(unseen, { memory: share(0.5), threads: 1 }, async (model) => {
    await model.settle();
    const { arenaBytes, counters } = model.engine.cacheStatus();
    expect(counters.residentBytes).toBe(arenaBytes);
    await feedAll(model, PROMPT.slice(0, 400));
    const readBytes = model.engine.cacheStatus().counters.diskBytes - counters.diskBytes;
    expect(readBytes / model.plan.layout.expertBytes).toBeLessThan(0.54);
  });
});

test("the exact wire keeps to llama.cpp's steps, and a longer step that the user sets keeps stock's bits", async () => {
  await load({ ...QUARTER, wire: "exact" }, async ({ plan }) => expect(plan.context.chunkTokens).toBe(512));
  const few = await generatedModel("olmoe", { experts: 8 });
  const bits = (options) =>
    withLoaded(few, { ctx: 2048, chunk: 1500, ...options }, (model) => bitsAfterPrompts(model, PROMPT, [1500]));
  expect(await bits({ memory: share(0.25) })).toEqual(await bits({ stock: true }));
});

test.each(["qwen35moe", "gpt-oss"])("%s keeps its state while its working memory changes", async (form) => {
  const tiny = await architectureModel(form);
  const options = { backend: "cpu", wire: "exact", ctx: 1024, chunk: 300, threads: 1, memory: share(0.9) } as const;
  const bits = (model) => bitsAfterPrompts(model, variedTokens(700, VOCABULARY), [20, 610], 2);
  const facts = await readModel(await readLayout(tiny), options, false);
  const { plan, placement } = planLoad(facts, await gatherFacts(facts.layout, NO_WORKERS, facts.options));
  const engineContext = { ...plan.engineContext, loan: { fromTokens: 32, bytesPerToken: 1000 } };
  const borrowing = await LoadedModel.start({ ...plan, engineContext }, topologyOf(placement, []), NO_WORKERS);
  expect(await bits(borrowing).finally(() => borrowing.close())).toEqual(await withLoaded(tiny, options, bits));
});

describe("micro-batches on stages that stream", () => {
  const stages = (readMs, tokenMs, machines = ["a", "b", "c"]) =>
    machines.map((machine) => ({ machine, machineShare: 1, readMs, tokenMs, wireMs: 0.03 }));

  test("are as long as memory allows where the disk is the bound, or nothing overlaps", () => {
    expect(streamingBatchTokens(stages(2000, 0.05), 4000, 8192)).toBeGreaterThanOrEqual(4000);
    expect(streamingBatchTokens(stages(2000, 0.05), 16_000, 8192)).toBe(8000);
    expect(streamingBatchTokens(stages(100, 5, ["a", "a", "a"]), 4000, 8192)).toBeGreaterThanOrEqual(4000);
  });

  test("are short where compute is", () => {
    expect(streamingBatchTokens(stages(100, 5), 4000, 8192)).toBeLessThanOrEqual(1000);
  });
});
