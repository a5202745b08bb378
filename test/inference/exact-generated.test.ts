import { describe, expect, test } from "vitest";
import { generatedModel, MOE_FORMS, WEIGHT_TYPES } from "../support/generated-models.js";
import { withLoaded } from "../support/logits.js";
import { allInSlots, bitsAfterPrompts, smallestCaches, useWorkers, variedTokens } from "../support/sharding.js";

const workers = useWorkers(3);
const TOKENS = variedTokens(602, 320);

async function expectStockBits(path, lengths, settings) {
  const common = { threads: 1 };
  const stock = await withLoaded(path, { ...common, stock: true }, (model) => bitsAfterPrompts(model, TOKENS, lengths));
  for (const [count, caches] of settings) {
    await withLoaded(path, { ...common, connected: workers(count), ...(await caches(path)) }, async (model) => {
      expect(await bitsAfterPrompts(model, TOKENS, lengths), `${count} workers, ${caches.name}`).toEqual(stock);
      const { nodes } = model.usage();
      expect(nodes).toHaveLength(count + 1);
      for (const node of nodes) {
        expect(node.expertRows).toBeGreaterThan(0);
        expect(node.residentHits + node.prefetchHits + node.misses).toBeGreaterThan(0);
        expect(node.failovers).toBe(0);
      }
    });
  }
}

const EVERY_SETTING = [0, 1, 2, 3].flatMap((count) => [smallestCaches, allInSlots].map((caches) => [count, caches]));

describe("logits with the exact wire equal stock llama.cpp's, bit for bit", () => {
  test.each(MOE_FORMS)("%s, with 0 to 3 workers, at the smallest cache and resident", async (form) => {
    await expectStockBits(await generatedModel(form), [1, 2, 33, 600], EVERY_SETTING);
  });

  test("every weight type, mixed within one model", async () => {
    const layers = Math.ceil(WEIGHT_TYPES.length / 3);
    const expertType = (layer, part) =>
      WEIGHT_TYPES[(3 * layer + ["gate", "up", "down"].indexOf(part)) % WEIGHT_TYPES.length];
    const path = await generatedModel("qwen3moe", { layers, experts: 8, k: 3, width: 256, hidden: 256, expertType });
    await expectStockBits(
      path,
      [1, 33],
      [
        [0, smallestCaches],
        [2, smallestCaches],
        [2, allInSlots],
      ],
    );
  });

  test.each([{ parts: 3 }, { parts: 3, emptyFirstPart: true }, { alignment: 8 }])("a file with %o", async (options) => {
    await expectStockBits(
      await generatedModel("olmoe", options),
      [33],
      [
        [0, smallestCaches],
        [1, allInSlots],
      ],
    );
  });

  test("more experts than one bank of slots holds", async () => {
    const path = await generatedModel("qwen3moe", { layers: 2, experts: 320, k: 7, width: 64, hidden: 32 });
    await expectStockBits(
      path,
      [1, 33],
      [
        [0, allInSlots],
        [1, smallestCaches],
      ],
    );
  });
});

test("whole layers beside sharded ones give the same bits, and all rows are counted", async () => {
  const path = await generatedModel("olmoe");
  const run = async (model) => ({
    bits: await bitsAfterPrompts(model, TOKENS, [33]),
    usage: model.usage(),
    topology: model.topology,
  });
  const stock = await withLoaded(path, { stock: true, threads: 1 }, run);
  const layers = await withLoaded(path, { connected: workers(1), placement: "layers", threads: 1 }, run);
  expect(layers.topology.placement.layers.map(({ kind }) => kind)).toEqual(
    expect.arrayContaining(["whole", "sharded"]),
  );
  expect(layers.bits).toEqual(stock.bits);
  const rows = ({ usage }) => usage.nodes.reduce((sum, node) => sum + node.expertRows, 0);
  expect(rows(layers)).toBe(rows(stock));
  expect(rows(stock)).toBe(4 * (3 * 35 + 3));
});
