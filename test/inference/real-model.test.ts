import { describe, expect, test } from "vitest";
import { titan } from "../support/cli.js";
import { allLogits, meanKl, tokenize, withLoaded } from "../support/logits.js";
import { PROSE } from "../support/prose.js";
import { realModel } from "../support/real-model.js";
import { allInSlots, bitsAfterPrompts, share, smallestCaches, useWorkers } from "../support/sharding.js";

const path = await realModel();
/** All eight settings get the 600-token prompt only on request: it takes ten seconds each on one core. */
const FULL = Boolean(process.env.TITAN_TEST_FULL);

describe.skipIf(!path)("the real model", { timeout: 300_000 }, () => {
  const workers = useWorkers(3);
  const tokens = path && tokenize(path, PROSE);
  const threads = 1;
  let stock;
  const stockBits = async () =>
    withLoaded(path, { stock: true, threads }, async (model) => bitsAfterPrompts(model, await tokens, [1, 2, 33, 600]));

  test.each([
    [0, "smallest", false],
    [0, "resident", false],
    [3, "resident", true],
    [3, "smallest", false],
    [2, "smallest", true],
    [2, "resident", false],
    [1, "smallest", false],
    [1, "resident", false],
  ])("gives stock's bits with %i workers and %s caches", async (count, size, long) => {
    stock ??= await stockBits();
    const caches = await (size === "smallest" ? smallestCaches : allInSlots)(path);
    await withLoaded(path, { connected: workers(count), threads, ...caches }, async (model) => {
      const lengths = long || FULL ? [1, 2, 33, 600] : [1, 2, 33];
      expect(await bitsAfterPrompts(model, await tokens, lengths)).toEqual(stock.slice(0, 3 * lengths.length));
      const { nodes } = model.usage();
      const rows = nodes.reduce((sum, node) => sum + node.expertRows, 0);
      for (const node of nodes) expect(node.expertRows / rows).toBeGreaterThan(0.6 / nodes.length);
    });
  });

  test.each([2, 3, 4])("gives stock's bits on %i stages", async (count) => {
    stock ??= await stockBits();
    await withLoaded(path, { connected: workers(count - 1), threads, placement: "stages" }, async (model) => {
      const lengths = count === 3 || FULL ? [1, 2, 33, 600] : [1, 2, 33];
      expect(await bitsAfterPrompts(model, await tokens, lengths)).toEqual(stock.slice(0, 3 * lengths.length));
      expect(
        model
          .usage()
          .nodes.slice(1)
          .every((node) => node.expertRows > 0 && node.losses === 0),
      ).toBe(true);
    });
  });

  test("gives stock's bits under every policy and kind of prefetching, with reads delayed at random", async () => {
    const text = (await tokens).slice(0, 10);
    const bits = (model) => bitsAfterPrompts(model, text, [4], 6);
    const expected = await withLoaded(path, { stock: true, threads }, bits);
    for (const options of [
      { policy: "decay", memory: share(0.5), prefetchWidth: 12 },
      { policy: "lru", memory: share(0.25), predictor: "inverse", prefetchWidth: 8 },
      { policy: "lfu", capacity: 10 },
    ]) {
      await withLoaded(path, { threads, cold: true, ...options }, async (model) => {
        model.engine.injectReadFaults({ seed: 1, maxDelayMs: 0.5 });
        expect(await bits(model), JSON.stringify(options)).toEqual(expected);
      });
    }
  });

  test("stays close to stock on the fast wire", async () => {
    const text = (await tokens).slice(0, 96);
    const logits = (options) =>
      withLoaded(path, { threads, wire: "fast", maxOutputs: 96, ...options }, (model) => allLogits(model, text, 80));
    const fast = await logits({ connected: workers(2), ...(await allInSlots(path)) });
    const reference = await logits({ stock: true });
    const [kl, ownKl] = [fast, await logits({ stock: true, maxOutputs: 16 })].map((other) =>
      meanKl(reference, other, text.length),
    );
    console.log(
      `mean KL from stock: ${kl.toPrecision(2)} on the fast wire, ${ownKl.toPrecision(2)} for stock in batches of 16`,
    );
    expect(kl).toBeGreaterThan(0);
    // No fixed 0.002 can hold: rounding tips near ties in the router, so stock itself moves by 0.0026 to 0.0036,
    // by the processor, when only its batches change. The cap holds even if stock's own figure should grow.
    expect(kl).toBeLessThanOrEqual(Math.max(0.002, ownKl));
    expect(kl).toBeLessThanOrEqual(0.005);
  });

  test("answers a question through its chat template, and ends by itself", async () => {
    const question = "What is the capital of France? Answer in one word.";
    const { stdout } = await titan([
      "run",
      path,
      "-p",
      question,
      "--system",
      "Be brief.",
      "--temp",
      0,
      "--threads",
      1,
      "--json",
    ]);
    expect(JSON.parse(stdout)).toMatchObject({ text: expect.stringMatching(/^Paris\.?$/), finish_reason: "end" });
  });
});
