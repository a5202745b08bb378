import { expect, test } from "vitest";
import { generatedModel, MOE_FORMS } from "../support/generated-models.js";
import { logitsOf, meanKl } from "../support/logits.js";
import { allInSlots, bitsOf, smallestCaches, variedTokens } from "../support/sharding.js";

const TOKENS = variedTokens(450, 320);
/** With these, experts have a few rows, some a tile and some not, and more than one run holds. */
const LENGTHS = [12, 40, 450];
const MAX_KL = 1e-4;

const fastLogits = (path, length, options = {}) =>
  logitsOf(path, TOKENS.slice(0, length), { wire: "fast", threads: 1, ...options });

async function expectTilesToAgree(path, length) {
  const whole = await fastLogits(path, length);
  expect(meanKl(await fastLogits(path, length, { stock: true }), whole, length)).toBeLessThan(MAX_KL);
  expect(bitsOf(await fastLogits(path, length, await allInSlots(path)))).toBe(bitsOf(whole));
}

test.each(["q8_0", "q4_0", "q5_0", "iq4_nl", "q4_k", "mxfp4"])(
  "tiles of %s experts agree with stock, and give the same bits in whole layers and in slots",
  async (expertType) => {
    const path = await generatedModel("olmoe", { layers: 2, expertType });
    for (const length of LENGTHS) await expectTilesToAgree(path, length);
  },
);

test.each(MOE_FORMS)("so do those of the %s block", async (form) => {
  await expectTilesToAgree(await generatedModel(form, { expertType: "q8_0" }), 100);
});

test("an expert's bits depend neither on those computed with it nor on the threads", async () => {
  const path = await generatedModel("olmoe", { layers: 2, expertType: "q5_0" });
  const inWaves = await fastLogits(path, 40, { ...(await smallestCaches(path)), threads: 2 });
  expect(bitsOf(inWaves)).toBe(bitsOf(await fastLogits(path, 40)));
});
