import { rmSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { withProbe } from "../../coordinator/inference/model-file.js";
import { ggmlType } from "../../models/gguf/ggml-types.js";
import { readLayout } from "../../models/read-layout.js";
import { requantize } from "../../native/requantize.js";
import { allLogits, logitsOf, withLoaded } from "../support/logits.js";
import { realModel } from "../support/real-model.js";
import { useWorkers } from "../support/sharding.js";
import { copyOf, editJson, FIXTURES, fixture, floats, imported, largestGap, readJson } from "./checkpoints.js";

/** The largest difference in any logit. The tiny models' logits have a standard deviation of 0.5 to 1.1. */
const TOLERANCE = {
  /** llama.cpp keeps keys and values in f16. */
  f32: 0.01,
  /** With quantised weights it rounds the activations to 8 bits. */
  quantised: 0.2,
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
    expect(largestGap(logits, actual)).toBeLessThan(tolerance);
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
    // In a long prompt, rounding tips some token's choice of experts or of positions, and a hybrid's state carries that on.
    const steady = /glm5|qwen3_5|qwen4/.test(name) ? prompts.slice(0, 1) : prompts;
    await expectSameLogits((await imported(fixture(name))).path, steady, TOLERANCE.quantised);
  });

  test("in its default type has every weight of the f32 import, to within Q8_0's rounding", async () => {
    const [usual, exact] = [await imported(fixture(name)), await imported(fixture(name), "f32")];
    expect(Object.keys(usual.tensors)).toEqual(Object.keys(exact.tensors));
    for (const [tensor, { type, shape, data }] of Object.entries(usual.tensors)) {
      const wanted = floats(exact.tensors[tensor]);
      const decoded = await requantize({ columns: shape[0], from: type, to: ggmlType("f32").id, values: data });
      const largest = wanted.reduce((most, weight) => Math.max(most, Math.abs(weight)), 0);
      // Half of one of 127 steps, and the rounding of the step to f16. The other types keep their values.
      const allowed = ggmlType(type).name === "q8_0" ? largest * (0.5 / 127 + 2 ** -11) : 0;
      expect(largestGap(floats({ data: decoded }), wanted), tensor).toBeLessThanOrEqual(allowed);
    }
  });
});

describe.each(["glm5-next-fp8", "qwen4-exp"])("%s has the logits of transformers", (name) => {
  const workers = useWorkers(2);
  const { ids, logits } = readJson(fixture(name, "expected.json")).prompts.at(-1);

  test.each(["striped", "stages"] as const)("on three nodes, placed as %s", async (placement) => {
    const { path } = await imported(fixture(name), "f32");
    await withLoaded(
      path,
      { connected: workers(), placement, threads: 1, ctx: 256, maxOutputs: 128 },
      async (model) => {
        // The last tokens go one at a time, so that they depend on the state that each node has kept.
        const actual = lastRow(await allLogits(model, ids, ids.length - 8), ids.length);
        expect(largestGap(logits, actual)).toBeLessThan(TOLERANCE.f32);
        expect(model.topology.placement?.stages?.length).toBe(placement === "stages" ? 3 : undefined);
        const others = model.usage().nodes.slice(1);
        expect(others.map(({ calls, losses }) => [calls > 0, losses])).toEqual([
          [true, 0],
          [true, 0],
        ]);
      },
    );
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

/** The tolerances are among the 20 highest logits, which lie between 10 and 45. */
for (const [file, type, tolerance] of [
  ["granite.json", "q8_0", 0.75],
  ["smollm2.json", "f32", 0.02],
] as const) {
  const { model: repo, texts, prompts } = readJson(fixture(file));
  const path = await realModel(type, repo);

  test.skipIf(!path)(`${repo} as ${type} has the token ids and top logits of transformers`, async () => {
    await expectSameIds(path, texts);
    await withLoaded(path, { maxOutputs: 32, threads: 1 }, async (model) => {
      for (const { ids, top_ids, top_logits } of prompts) {
        const actual = lastRow(await allLogits(model, ids), ids.length);
        expect(actual.indexOf(actual.reduce((a, b) => Math.max(a, b)))).toBe(top_ids[0]);
        const gaps = top_ids.map((id, rank) => Math.abs(actual[id] - top_logits[rank]));
        expect(Math.max(...gaps)).toBeLessThan(tolerance);
      }
    });
  });
}
