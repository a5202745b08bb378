import { readFileSync, writeFileSync } from "node:fs";
import { expect, test } from "vitest";
import { MAX_MEDIAN_KL } from "../../lab/gpu-check/check.js";
import { compare, modelFile } from "../../lab/gpu-check/compare.js";
import { readLayout } from "../../models/read-layout.js";

// With its random routers, rounding tips a quarter of this model's tokens past the limit.
const ask = { backend: "cpu", model: "reglu" };

test("rounding moves no token near the limit, and one dead expert in each layer moves most past it", async () => {
  const rounded = await compare({ ...ask, path: "striped" });
  expect(rounded.prefill.largest_kl).toBeGreaterThan(0);
  expect(Math.max(rounded.prefill.largest_kl, rounded.decode.largest_kl)).toBeLessThan(MAX_MEDIAN_KL / 2);

  const file = await modelFile(ask.model);
  const data = readFileSync(file);
  for (const { parts } of (await readLayout(file)).layers) {
    const { offset, bytes } = parts.find(({ name }) => name.includes("down"));
    data.fill(0, offset, offset + bytes);
  }
  writeFileSync(file, data);
  const spoilt = await compare({ ...ask, path: "slots" });
  expect(Math.min(spoilt.prefill.median_kl, spoilt.decode.median_kl)).toBeGreaterThan(MAX_MEDIAN_KL);
});
