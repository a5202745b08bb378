import { expect, test } from "vitest";
import { titan } from "../support/cli.js";
import { architectureModel, VOCABULARY } from "../support/every-architecture.js";
import { generatedModel } from "../support/generated-models.js";
import { withLoaded } from "../support/logits.js";
import { bitsAfterPrompts, smallestCaches, useWorkers, variedTokens } from "../support/sharding.js";

const workers = useWorkers(2);
const COMMON = { threads: 1, ctx: 256 };
const bits = (model) => bitsAfterPrompts(model, variedTokens(12, VOCABULARY), [9]);

test.each([
  ["qwen3moe", "q8_0"],
  ["qwen35moe", "q4_0"],
  ["gpt-oss", "q4_0"],
  ["glm5-next", "q8_0"],
])("%s with a cache in %s gives stock's bits, sharded and on stages", async (architecture, cacheType) => {
  const path = await architectureModel(architecture);
  const stock = await withLoaded(path, { ...COMMON, cacheType, stock: true }, bits);
  expect(stock).not.toEqual(await withLoaded(path, { ...COMMON, stock: true }, bits));
  for (const placing of [{ placement: "stages" }, { placement: "striped", ...(await smallestCaches(path)) }]) {
    await withLoaded(path, { ...COMMON, cacheType, connected: workers(), ...placing }, async (model) => {
      expect(await bits(model)).toEqual(stock);
      expect(model.usage().nodes[1].losses).toBe(0);
    });
  }
});

test("a deep model with few tensors, as Granite is, has room in its graph for the cache's rotations", async () => {
  const path = await generatedModel("granitemoe", { layers: 24, experts: 4, k: 4 });
  const stock = await withLoaded(path, { ...COMMON, cacheType: "q8_0", stock: true }, bits);
  const staged = { ...COMMON, cacheType: "q8_0", connected: workers(), placement: "stages" };
  expect(await withLoaded(path, staged, bits)).toEqual(stock);
});

test("--cache-type shrinks what admission counts", async () => {
  const run = ["run", await generatedModel("olmoe"), "-p", "Hi", "-n", 1, "--backend", "cpu", "--ctx", 4096, "--json"];
  const kvBytes = async (...flags) => JSON.parse((await titan([...run, ...flags])).stdout).admission.kv_bytes;
  expect((await kvBytes("--cache-type", "Q4_0")) / (await kvBytes())).toBeCloseTo(18 / 64, 1);
});

test.each([
  ["grok", {}],
  ["olmoe", { "attention.head_count": 8, "attention.head_count_kv": 8, "rope.dimension_count": 16 }],
])("a %s that cannot have a quantized cache is refused by name", async (architecture, keys) => {
  const path = await architectureModel(architecture, keys);
  await expect(withLoaded(path, { ...COMMON, cacheType: "q8_0" }, bits)).rejects.toMatchObject({
    code: "unsupported",
    message: expect.stringContaining(`this ${architecture} model cannot keep its KV cache in q8_0`),
  });
});
