import { rmSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { withProbe } from "../../coordinator/inference/model-file.js";
import { readLayout } from "../../models/read-layout.js";
import { allLogits, logitsOf, withLoaded } from "../support/logits.js";
import { REAL_MODEL, realModel } from "../support/real-model.js";
import { copyOf, editJson, FIXTURES, fixture, imported, readJson } from "./checkpoints.js";

/** The largest difference in any logit. The tiny models' logits have a standard deviation of 0.5 to 1.1. */
const TOLERANCE = {
  /** llama.cpp keeps keys and values in f16. */
  f32: 0.01,
  /** With quantised weights it rounds the activations to 8 bits. */
  quantised: 0.2,
  /** Among the real model's 20 highest logits, which lie between 15 and 45. */
  real: 0.75,
};

async function expectSameIds(path, texts) {
  await withProbe(await readLayout(path), { backend: "cpu" }, async (probe) => {
    for (const { text, ids } of texts) expect(await probe.tokenize(text), text).toEqual(ids);
  });
}

const lastRow = (logits, rows) => logits.subarray(logits.length - logits.length / rows);

async function expectSameLogits(path, prompts, tolerance) {
  for (const { ids, logits } of prompts) {
    const actual = lastRow(await logitsOf(path, ids, { ctx: 256, threads: 1 }), ids.length);
    expect(actual.length).toBe(logits.length);
    expect(Math.max(...logits.map((logit, id) => Math.abs(logit - actual[id])))).toBeLessThan(tolerance);
  }
}

describe.each(FIXTURES)("%s", (name) => {
  const { made_by: maker, texts, prompts } = readJson(fixture(name, "expected.json"));

  test(`as f32 has the token ids and logits of ${maker}`, async () => {
    const { path } = await imported(fixture(name), "f32");
    await expectSameIds(path, texts);
    await expectSameLogits(path, prompts, TOLERANCE.f32);
  });

  test(`in its default type stays near the logits of ${maker}`, async () => {
    await expectSameLogits((await imported(fixture(name))).path, prompts, TOLERANCE.quantised);
  });
});

test("tokenizer.model alone gives the same ids as tokenizer.json", async () => {
  const folder = copyOf("mixtral");
  rmSync(join(folder, "tokenizer.json"));
  await expectSameIds((await imported(folder)).path, readJson(join(folder, "expected.json")).texts);
});

test("a tokenizer that composes accents gives the same ids for decomposed text", async () => {
  const folder = copyOf("qwen3-moe-mlx-4bit");
  editJson(join(folder, "tokenizer.json"), { normalizer: { type: "NFC" } });
  const { texts } = readJson(join(folder, "expected.json"));
  const decomposed = texts.map(({ text, ids }) => ({ text: text.normalize("NFD"), ids }));
  expect(decomposed).not.toEqual(texts);
  await expectSameIds((await imported(folder)).path, decomposed);
});

const real = await realModel("q8_0");

test.skipIf(!real)(`${REAL_MODEL} as Q8_0 has the token ids and top logits of transformers`, async () => {
  const { texts, prompts } = readJson(fixture("granite.json"));
  await expectSameIds(real, texts);
  await withLoaded(real, { maxOutputs: 32 }, async (model) => {
    for (const { ids, top_ids, top_logits } of prompts) {
      const actual = lastRow(await allLogits(model, ids), ids.length);
      expect(actual.indexOf(actual.reduce((a, b) => Math.max(a, b)))).toBe(top_ids[0]);
      const gaps = top_ids.map((id, rank) => Math.abs(actual[id] - top_logits[rank]));
      expect(Math.max(...gaps)).toBeLessThan(TOLERANCE.real);
    }
  });
});
