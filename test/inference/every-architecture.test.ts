import { expect, test } from "vitest";
import { architectureModel, MOE_ARCHITECTURES, VOCABULARY } from "../support/every-architecture.js";
import { withLoaded } from "../support/logits.js";
import { bitsAfterPrompts, smallestCaches, useWorkers, variedTokens } from "../support/sharding.js";

const workers = useWorkers(1);
const TOKENS = variedTokens(12, VOCABULARY);
/** Diffusion models. */
const REFUSED = ["llada-moe", "rnd1"];

test.each(MOE_ARCHITECTURES)("%s gives stock's bits, or is refused by name", async (architecture) => {
  const path = await architectureModel(architecture);
  const common = { threads: 1, ctx: 256 };
  const bits = (model) => bitsAfterPrompts(model, TOKENS, [9]);
  const sharded = withLoaded(
    path,
    { ...common, connected: workers(), ...(await smallestCaches(path)) },
    async (model) => ({
      bits: await bits(model),
      workerRows: model.usage().nodes[1].expertRows,
    }),
  );
  if (REFUSED.includes(architecture)) {
    await expect(sharded).rejects.toMatchObject({
      code: "unsupported",
      message: expect.stringContaining(architecture),
    });
    return;
  }
  expect((await sharded).workerRows).toBeGreaterThan(0);
  expect((await sharded).bits).toEqual(await withLoaded(path, { ...common, stock: true }, bits));
});
