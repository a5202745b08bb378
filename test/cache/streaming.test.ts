import { describe, expect, test } from "vitest";
import { hitRate, usageSince } from "../../coordinator/inference/usage.js";
import { readLayout } from "../../models/read-layout.js";
import { relievePressure } from "../../native/memory-pressure.js";
import { generatedModel } from "../support/generated-models.js";
import { withLoaded } from "../support/logits.js";
import { bitsAfterPrompts, share, useWorkers, variedTokens } from "../support/sharding.js";

const workers = useWorkers(1);
/** Three size classes, as in a model whose layers are quantised differently. */
const path = await generatedModel("qwen3moe", {
  layers: 6,
  experts: 64,
  expertType: (layer) => ["q8_0", "q4_0", "f16"][layer % 3],
});
const layout = await readLayout(path);
const TOKENS = variedTokens(600, 320);
const load = (options, use) => withLoaded(path, { threads: 1, cold: true, ...options }, use);
const bits = (model) => bitsAfterPrompts(model, TOKENS, [20], 20);
const stock = await load({ stock: true }, bits);

/** What the cluster does for these tokens, as one prompt or one at a time. */
async function feed(model, tokens, how = "decode") {
  const before = model.usage();
  await model.sequences.rollback(0, 0);
  const steps = how === "decode" ? tokens.map((token) => [token]) : [tokens];
  for (const [position, fed] of steps.entries())
    await model.step([{ sequence: 0, position, tokens: fed, outputs: 1, sample: false }]);
  return usageSince(model.usage(), before);
}

describe.each(["decay", "lru", "lfu"])("the %s policy", (policy) => {
  test("gives stock's bits within the budget, for every budget and prefetch setting, with slow and short reads", async () => {
    for (const size of [{ memory: share(0.03) }, { memory: share(0.25) }, { memory: share(0.6) }, { capacity: 6 }]) {
      for (const prefetch of [
        { predictor: "none" },
        {},
        { prefetchWidth: 12, readers: 1 },
        { predictor: "inverse", prefetchWidth: 4, pageCache: true },
      ]) {
        await load({ policy, ...size, ...prefetch }, async (model) => {
          model.engine.injectReadFaults({ seed: 5, maxDelayMs: 0.05, shortShare: 0.2 });
          expect(await bits(model), JSON.stringify({ size, prefetch })).toEqual(stock);
          expect(model.engine.cacheStatus().peakBytes).toBeLessThanOrEqual(model.plan.admission.expertBytes);
        });
      }
    }
  });
});

test("a file system that refuses uncached reads is read through the page cache", async () => {
  await load({ memory: share(0.25) }, async (model) => {
    model.engine.injectReadFaults({ refuseUncached: true });
    expect(await bits(model)).toEqual(stock);
  });
});

test("a warm arena of mixed sizes is at least 95% full, and never over its budget, through a change of topic", async () => {
  await load({ memory: share(0.25) }, async (model) => {
    for (const topic of [TOKENS.slice(0, 8), TOKENS.slice(8, 16)]) await feed(model, Array(8).fill(topic).flat());
    const { counters, peakBytes } = model.engine.cacheStatus();
    expect(peakBytes).toBeLessThanOrEqual(0.25 * layout.expertBytes);
    expect(counters.residentBytes).toBeGreaterThan(0.95 * 0.25 * layout.expertBytes);
  });
});

test("a prompt reads each expert at most once, and does not flush what decoding needs", async () => {
  await load({ memory: share(0.25), predictor: "none" }, async (model) => {
    const topic = TOKENS.slice(0, 2);
    await feed(model, topic);
    const [prefill] = (await feed(model, TOKENS.slice(0, 500), "prompt")).nodes;
    expect(prefill.misses).toBeGreaterThan(150);
    expect(prefill.diskBytes).toBeLessThanOrEqual(layout.expertBytes);
    expect((await feed(model, topic)).nodes[0].misses).toBe(0);
  });
});

test("the hot set is filled again at the next start, on the coordinator and on a worker", async () => {
  const options = { connected: workers(), memory: share(0.2), workerMemory: share(0.2), predictor: "none" };
  const misses = (changes) =>
    load({ ...options, ...changes }, async (model) => {
      await model.settle();
      return (await feed(model, TOKENS.slice(0, 3))).nodes.map((node) => node.misses);
    });
  expect(Math.min(...(await misses({ cold: true })))).toBeGreaterThan(10);
  // Another number of readers makes the worker load its share anew, so only its saved hot set can help.
  expect(await misses({ cold: false, readers: 2 })).toEqual([0, 0]);
  expect(Math.min(...(await misses({ cold: true })))).toBeGreaterThan(10);
});

test("a share that fits is loaded whole", async () => {
  await load({ connected: workers(), capacity: 64 }, async (model) => {
    await model.settle();
    const { nodes } = await feed(model, TOKENS.slice(0, 100), "prompt");
    expect(nodes.map((node) => [node.misses, node.diskBytes])).toEqual([
      [0, 0],
      [0, 0],
    ]);
    expect(nodes[0].residentBytes + nodes[1].residentBytes).toBe(layout.expertBytes);
  });
});

describe("prefetching", () => {
  test("turns misses into hits on the coordinator and, through hints, on a worker; the counters add up", async () => {
    const options = { connected: workers(), memory: share(0.25), workerMemory: share(0.25) };
    const decode = (prefetchWidth) => load({ ...options, prefetchWidth }, (model) => feed(model, TOKENS.slice(0, 150)));
    const [off, on] = [await decode(0), await decode(4)];
    expect(on.guessedRight / on.guessedFor).toBeGreaterThan(0.3);
    for (const [at, node] of on.nodes.entries()) {
      expect(off.nodes[at].prefetchIssued).toBe(0);
      expect(node.prefetchHits).toBeGreaterThan(0);
      expect(node.residentHits + node.prefetchHits + node.misses).toBe(node.expertRows);
      expect(node.prefetchIssued - node.prefetchUsed - node.prefetchWasted).toBeLessThanOrEqual(4);
      expect(node.prefetchLate).toBeLessThanOrEqual(node.prefetchUsed);
      expect(node.prefetchDuplicate).toBeGreaterThan(0);
    }
  });

  test("wrong guesses evict no warm expert, and the width falls to zero unless it is fixed", async () => {
    const looping = Array(40).fill(TOKENS[0]);
    const decode = (options) =>
      load({ memory: share(0.25), predictor: "inverse", ...options }, async (model) => {
        const { nodes } = await feed(model, looping);
        return { ...nodes[0], width: model.engine.cacheStatus().prefetchWidth };
      });
    const [none, fixed, adaptive] = [
      await decode({ predictor: "none" }),
      await decode({ prefetchWidth: 16 }),
      await decode({}),
    ];
    expect(fixed).toMatchObject({ width: 16 });
    expect(fixed.prefetchWasted).toBeGreaterThan(0);
    expect(fixed.misses).toBeLessThanOrEqual(none.misses);
    expect(hitRate(none)).toBeGreaterThan(0.8);
    expect(adaptive.width).toBe(0);
  });
});

test("under memory pressure the cache shrinks, and the answers stay the same", async () => {
  await load({ memory: share(0.9) }, async (model) => {
    await feed(model, TOKENS.slice(0, 400), "prompt");
    const before = model.engine.cacheStatus();
    const headroom = before.counters.residentBytes / 2;
    await relievePressure(model.engine, { availableBytes: 0.6 * headroom }, headroom);
    expect(model.engine.cacheStatus().arenaBytes).toBe(before.arenaBytes);
    await relievePressure(model.engine, { availableBytes: 0.2 * headroom }, headroom);
    const { arenaBytes } = model.engine.cacheStatus();
    expect(arenaBytes).toBeLessThanOrEqual(before.counters.residentBytes - 0.5 * headroom);
    expect(await bits(model)).toEqual(stock);
    expect(model.engine.cacheStatus().counters.residentBytes).toBeLessThanOrEqual(arenaBytes);
  });
});
