import { expect, test } from "vitest";
import { admit, chunkChoices } from "../../coordinator/placement/admission.js";

const layout = { width: 2048, layers: [{ expertsUsed: 8 }] };
const request = {
  layout,
  contextTokens: 8192,
  chunks: chunkChoices(layout, 8192, true),
  expertBytes: 8e9,
  budgeted: false,
  predict: (chunk) => ({ denseBytes: 1e9, kvBytes: 1e9, activationBytes: chunk * 250_000 }),
};

test.each([
  [{ machineBytes: 16e9 }, 2048],
  [{ machineBytes: 10.5e9 }, 1024],
  [{ machineBytes: 10.15e9 }, 64],
  [{ machineBytes: 16e9, budgeted: true }, 512],
  [{ machineBytes: 16e9, budgeted: true, hasWorkers: true }, 128],
  [{ machineBytes: 16e9, budgeted: true, hasWorkers: true, hasOwnMemory: true }, 512],
])("with %o the chunk is %i tokens", (limits, chunkTokens) => {
  const admission = admit({ ...request, ...limits });
  expect(admission.chunkTokens).toBe(chunkTokens);
  expect(admission.peakBytes).toBeLessThanOrEqual(admission.ceilingBytes);
});

test("what cannot fit is refused with the figures", () => {
  expect(() => admit({ ...request, machineBytes: 9e9 })).toThrow(
    "this needs 10.1 GB (dense weights 1 GB, KV cache for 8192 tokens 1 GB, experts 8 GB, working memory 132 MB), and 9 GB is free",
  );
});

test("a chunk grows past 512 only for a longer prompt, and its results always fit a frame", () => {
  expect([512, 513, 1025].map((tokens) => chunkChoices(layout, tokens, true)[0])).toEqual([512, 1024, 2048]);
  expect(chunkChoices(layout, 9000, false)[0]).toBe(512);
  expect(chunkChoices({ ...layout, width: 7168 }, 9000, true)[0]).toBe(512);
});
