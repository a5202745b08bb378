import { closeSync, copyFileSync, openSync, renameSync, rmSync, truncateSync, writeSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { generatedModel } from "../support/generated-models.js";
import { withLoaded } from "../support/logits.js";
import { scratchDir } from "../support/scratch.js";
import { bitsAfterPrompts, share, variedTokens } from "../support/sharding.js";

const original = await generatedModel("olmoe");
const TOKENS = variedTokens(64, 320);
const bits = (model) => bitsAfterPrompts(model, TOKENS, [9], 4);
const stock = await withLoaded(original, { stock: true, threads: 1 }, bits);
const STREAMING = { memory: share(0.2), threads: 1, cold: true };

test("a failed read is named, fails that step only, and 1,000 of them lose no slot", async () => {
  await withLoaded(original, { ...STREAMING, prefetchWidth: 4 }, async (model) => {
    const slots = model.engine.auditSlots();
    model.engine.injectReadFaults({ seed: 3, failShare: 0.15, shortShare: 0.3 });
    for (let failures = 0, round = 0; failures < 1000; round++) {
      const tokens = TOKENS.slice(round % 50, (round % 50) + (round % 3 ? 1 : 6));
      await model.sequences.rollback(0, 0);
      const error = await model.step([{ sequence: 0, position: 0, tokens, outputs: 1, sample: false }]).then(
        () => undefined,
        (thrown) => thrown,
      );
      if (!error) continue;
      failures++;
      expect(error.message).toMatch(
        /^could not read expert \d+ of layer \d from \/.*\.gguf: got \d+ of 8704 bytes \(Input\/output error\)$/,
      );
    }
    model.engine.injectReadFaults({});
    expect(await bits(model)).toEqual(stock);
    await model.settle();
    expect(model.engine.auditSlots()).toBe(slots);
  });
});

function overwrite(path) {
  const file = openSync(path, "r+");
  writeSync(file, Buffer.alloc(500_000, 1), 0, 500_000, 1_000_000);
  closeSync(file);
}

function replace(path) {
  copyFileSync(original, `${path}.new`);
  renameSync(`${path}.new`, path);
}

test.each([
  ["truncated", (path) => truncateSync(path, 500_000), /the file ends there|changed from \d+ to 500000 bytes/],
  ["replaced", replace, /was replaced while in use/],
  ["overwritten", overwrite, /was written to while in use/],
  ["removed", rmSync, /was moved or removed while in use/],
])("a model file that is %s during a run gives an error", async (_, change, message) => {
  const path = join(scratchDir(), "model.gguf");
  copyFileSync(original, path);
  await withLoaded(path, STREAMING, async (model) => {
    expect(await bits(model)).toEqual(stock);
    change(path);
    await expect(bits(model)).rejects.toMatchObject({ code: "data_loss", message: expect.stringMatching(message) });
  });
});

test("an interrupted step changes nothing", async () => {
  await withLoaded(original, STREAMING, async (model) => {
    model.engine.injectReadFaults({ maxDelayMs: 50 });
    const entry = { sequence: 0, position: 0, tokens: TOKENS, outputs: 1, sample: false };
    await expect(model.step([entry], { signal: AbortSignal.timeout(20) })).rejects.toThrow("timeout");
    model.engine.injectReadFaults({});
    expect(await model.sequences.rollback(0, 1000)).toBe(0);
    expect(await bits(model)).toEqual(stock);
  });
});
