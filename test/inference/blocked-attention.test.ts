import { describe, expect, test } from "vitest";
import { generatedModel, MOE_FORMS } from "../support/generated-models.js";
import { logitsOf, meanKl, withLoaded } from "../support/logits.js";
import { bitsOf, variedTokens } from "../support/sharding.js";

/** Past the sliding windows of 128. */
const TOKENS = variedTokens(180, 320);
/** Nothing is quantised and every expert is used, so that no rounding or routing magnifies low bits. */
const SMOOTH = { expertType: "f32", denseType: "f32", experts: 4, k: 4, width: 256 };
const FAST = { wire: "fast", threads: 1 };
const MAX_KL = 1e-5;
/** This one is left to ggml. */
const CAPPED_SCORES = "geglu";

/** Steps of these widths follow a prompt that ggml's own kernel takes. */
const steppedLogits = (path, options) =>
  withLoaded(path, { ...FAST, maxOutputs: 64, ...options }, async (model) => {
    const rows = [];
    let position = 0;
    for (const count of [64, 1, 1, 30, 63, 1, 5, 1]) {
      const tokens = TOKENS.slice(position, position + count);
      const entry = { sequence: 0, position, tokens, outputs: count, sample: false };
      rows.push(...(await model.step([entry], { logits: true })).logits);
      position += count;
    }
    return { logits: Float32Array.from(rows), count: position };
  });

describe.skipIf(process.arch !== "x64")("attention in blocks", () => {
  test.each(MOE_FORMS)("agrees with stock but for low bits in the %s block", async (form) => {
    const path = await generatedModel(form, SMOOTH);
    const [stock, ours] = [await steppedLogits(path, { stock: true }), await steppedLogits(path, {})];
    expect(meanKl(stock.logits, ours.logits, ours.count)).toBeLessThan(MAX_KL);
    expect(bitsOf(ours.logits) === bitsOf(stock.logits)).toBe(form === CAPPED_SCORES);
  });

  test("keeps the conversations of one step apart", async () => {
    const path = await generatedModel("qwen3moe", SMOOTH);
    const lengths = [70, 150, 100];
    const entry = (sequence, from, to) => {
      const tokens = TOKENS.slice(from + sequence, to + sequence);
      return { sequence, position: from, tokens, outputs: 1, sample: false };
    };
    const together = (stock) =>
      withLoaded(path, { ...FAST, sequences: 3, maxOutputs: 3, stock }, async (model) => {
        for (const [sequence, length] of lengths.entries()) await model.step([entry(sequence, 0, length)]);
        const entries = lengths.map((length, sequence) => entry(sequence, length, length + 2));
        return Float32Array.from((await model.step(entries, { logits: true })).logits);
      });
    const [stock, ours] = [await together(true), await together(false)];
    expect(meanKl(stock, ours, lengths.length)).toBeLessThan(MAX_KL);
    expect(bitsOf(ours)).not.toBe(bitsOf(stock));
  });

  test("gives the same bits with any number of threads", async () => {
    const path = await generatedModel("qwen3moe", SMOOTH);
    const bits = async (threads) => bitsOf((await steppedLogits(path, { threads })).logits);
    expect(await bits(3)).toBe(await bits(1));
  });

  test.each([
    ["a short context", { wire: "fast" }, 63],
    ["the exact wire", { wire: "exact" }, 100],
  ])("leaves %s as stock computes it", async (_, options, length) => {
    const path = await generatedModel("qwen3moe", SMOOTH);
    const bits = async (stock) =>
      bitsOf(await logitsOf(path, TOKENS.slice(0, length), { ...options, threads: 1, promptTokens: 4, stock }));
    expect(await bits(false)).toBe(await bits(true));
  });
});
