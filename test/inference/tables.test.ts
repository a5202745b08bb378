import { copyFileSync, truncateSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { readLayout } from "../../models/read-layout.js";
import { titan } from "../support/cli.js";
import { architectureModel, VOCABULARY } from "../support/every-architecture.js";
import { NGRAM_END } from "../support/generated/architectures.js";
import { writeHugeTableModel } from "../support/generated/huge-table.js";
import { withLoaded } from "../support/logits.js";
import { scratchDir } from "../support/scratch.js";
import { bitsAfterPrompts, bitsOf, smallestCaches, useWorkers, variedTokens } from "../support/sharding.js";

const workers = useWorkers(2);
/** Some end an n-gram of qwen4exp: at a micro-batch's end, at its start, and twice in a row. */
const TOKENS = variedTokens(80, VOCABULARY).map((token, at) => ([5, 6, 31, 64].includes(at) ? NGRAM_END : token));
const COMMON = { threads: 1, ctx: 256, chunk: 32, sequences: 3 };

describe.each([
  ["qwen4exp", {}],
  ["qwen4exp", { "ple.layers": [2] }],
  ["deepseek41", {}],
  [
    "deepseek41",
    {
      "ple.layers": [0, 1],
      "attention.compress_ratios": [0, 0, 1, 1],
      "attention.kv_source_layers": [2],
      "attention.indexer.source_layers": [2],
    },
  ],
])("n-grams of %s with %j", (architecture, keys) => {
  const script = async (model) => {
    const entry = (sequence, position, tokens) => ({ sequence, position, tokens, outputs: 1, sample: false });
    const feed = async (...args) => bitsOf((await model.step([entry(...args)], { logits: true })).logits);
    const seen = [];
    for (const at of [0, 32, 64]) seen.push(await feed(0, at, TOKENS.slice(at, Math.min(at + 32, 70))));
    const copied = await model.sequences.copy(0, 1, 70);
    seen.push(copied, await feed(1, copied, [3]), await feed(2, 0, [4]), await feed(0, 70, [5]), await feed(2, 1, [6]));
    return [...seen, ...(await bitsAfterPrompts(model, TOKENS, [70]))];
  };

  test("give stock's bits on stages, across micro-batches and sequences", async () => {
    const path = await architectureModel(architecture, keys);
    const stock = await withLoaded(path, { ...COMMON, stock: true }, script);
    for (const [count, caches] of [
      [1, await smallestCaches(path)],
      [2, {}],
    ]) {
      await withLoaded(
        path,
        { ...COMMON, ...caches, connected: workers(count), placement: "stages" },
        async (model) => {
          expect(await script(model)).toEqual(stock);
          expect(model.usage().nodes[1].losses).toBe(0);
        },
      );
    }
  });
});

test("a table of 28 GB is counted by no budget, and sent to no worker", async () => {
  const path = join(scratchDir(), "huge.gguf");
  await writeHugeTableModel(path, 28e9);
  const { tableBytes, denseBytes } = await readLayout(path);
  expect(tableBytes).toBeGreaterThan(28e9);
  expect(denseBytes).toBeLessThan(50e6);
  const json = async (...args) => {
    const { stdout, stderr, code } = await titan([...args, "--backend", "cpu", "--json"]);
    expect(code, stderr).toBe(0);
    return JSON.parse(stdout);
  };
  const stages = ["--local-workers", 1, "--placement", "stages"];
  expect((await json("deploy", path, ...stages)).nodes[0].sent_bytes).toBeLessThan(denseBytes);
  const run = ["run", path, "--raw", "-p", "Hello there", "-n", 4, "--temp", 0, "--threads", 1, "--wire", "exact"];
  const [alone, staged] = [await json(...run), await json(...run, ...stages)];
  expect(alone.admission.dense_bytes / denseBytes).toBeCloseTo(1, 1);
  expect(staged.tokens).toEqual(alone.tokens);
});

test("a file that is cut short under its mapped table gives an error, and no crash", async () => {
  const path = join(scratchDir(), "cut.gguf");
  copyFileSync(await architectureModel("qwen4exp"), path);
  await withLoaded(path, { threads: 1, ctx: 256 }, async (model) => {
    truncateSync(path, 100);
    await expect(bitsAfterPrompts(model, TOKENS, [3])).rejects.toMatchObject({ code: "data_loss" });
  });
});
