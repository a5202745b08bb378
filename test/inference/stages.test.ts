import { describe, expect, test, vi } from "vitest";
import { stageCuts } from "../../coordinator/inference/stages/cuts.js";
import { usageSince } from "../../coordinator/inference/usage.js";
import { readHeader } from "../../models/gguf/reader.js";
import { fileSource } from "../../models/gguf/source.js";
import { readLayout } from "../../models/read-layout.js";
import { titan } from "../support/cli.js";
import { architectureModel, MOE_ARCHITECTURES, VOCABULARY } from "../support/every-architecture.js";
import { generatedModel } from "../support/generated-models.js";
import { withLoaded } from "../support/logits.js";
import { scratchDir } from "../support/scratch.js";
import { bitsAfterPrompts, bitsOf, smallestCaches, useWorkers, variedTokens } from "../support/sharding.js";

const workers = useWorkers(4);
const TOKENS = variedTokens(1100, 320);
const onStages = (path, count, options, use) =>
  withLoaded(path, { threads: 1, connected: workers(count - 1), placement: "stages", ...options }, use);
const stockOf = (path, options, use) => withLoaded(path, { threads: 1, stock: true, ...options }, use);

describe("logits on stages equal stock llama.cpp's, bit for bit", () => {
  test.each([
    ["olmoe", { parts: 2 }],
    ["gpt-oss", {}],
    ["deepseek2", {}],
    ["lfm2moe", {}],
  ])("%s, with 2 to 5 stages, resident and streaming", async (form, shape) => {
    const path = await generatedModel(form, { layers: 8, ...shape });
    const bits = (model) => bitsAfterPrompts(model, TOKENS, [1, 33, 1050]);
    const stock = await stockOf(path, { ctx: 2048 }, bits);
    for (const [count, caches] of [
      [2, {}],
      [3, await smallestCaches(path)],
      [4, {}],
      [5, {}],
    ]) {
      await onStages(path, count, { ctx: 2048, ...caches }, async (model) => {
        expect(model.topology.placement.stages).toHaveLength(count);
        expect(await bits(model), `${count} stages`).toEqual(stock);
        for (const node of model.usage().nodes.slice(1)) {
          expect(node).toMatchObject({ losses: 0, calls: 11 });
          expect(node.misses > 0).toBe(count === 3);
        }
      });
    }
  });

  /** Diffusion models do not load at all, and the refusal of metis16 is tested below. */
  const LOADABLE = MOE_ARCHITECTURES.filter((name) => !["llada-moe", "rnd1", "metis16"].includes(name));
  /** These have too few layers with experts, or too few places for a cut, to make four stages. */
  const FEWER_STAGES = {
    deepseek41: 3,
    hy_v4: 2,
    "kimi-k3": 2,
    llama4: 3,
    "maion-coder": 3,
    "mistral-large4": 3,
    nemotron_h_moe: 3,
  };
  const bits = async (model) => {
    const seen = await bitsAfterPrompts(model, variedTokens(12, VOCABULARY), [9]);
    const entry = {
      sequence: 1,
      position: await model.sequences.copy(0, 1, 11),
      tokens: [5],
      outputs: 1,
      sample: false,
    };
    return [...seen, entry.position, bitsOf((await model.step([entry], { logits: true })).logits)];
  };
  const expectStockBits = (path, count) =>
    onStages(path, count, { ctx: 256, sequences: 2 }, async (model) => {
      expect(await bits(model)).toEqual(await stockOf(path, { ctx: 256, sequences: 2 }, bits));
      expect(model.usage().nodes[1]).toMatchObject({ losses: 0, calls: 4 });
    });

  test.each(LOADABLE)("%s", async (architecture) => {
    await expectStockBits(await architectureModel(architecture), FEWER_STAGES[architecture] ?? 4);
  });

  test("a model with embeddings for each layer, and layers that share a KV cache, which stay together", async () => {
    const path = await architectureModel("gemma4", {
      embedding_length_per_layer_input: 32,
      "attention.shared_kv_layers": 1,
      "attention.sliding_window_pattern": [0, 1, 0, 1],
    });
    expect(await stageCuts(await readLayout(path))).toMatchObject({
      allowed: [1, 4],
      refusal: expect.stringMatching(/share cache_/),
    });
    await expectStockBits(path, 3);
  });
});

test("an architecture that cannot be cut is refused by name, and runs on another placement", async () => {
  const path = await architectureModel("metis16");
  const bits = (model) => bitsAfterPrompts(model, [5, 6, 7, 8], [2]);
  await expect(onStages(path, 2, { ctx: 256 }, bits)).rejects.toThrow(
    /^metis16 cannot be cut into stages: later layers share blk\.0\./,
  );
  expect(await onStages(path, 2, { ctx: 256, placement: "auto" }, bits)).toEqual(
    await stockOf(path, { ctx: 256 }, bits),
  );
});

test("a token costs the coordinator a row out and a row back, and only a header for each further stage", async () => {
  const path = await generatedModel("olmoe", { layers: 8 });
  for (const count of [2, 5]) {
    await onStages(path, count, {}, async (model) => {
      await vi.waitFor(() => expect(model.supervisor.ring.hops.every(({ isDirect }) => isDirect)).toBe(true), 10_000);
      await bitsAfterPrompts(model, TOKENS, [5]);
      const before = model.usage();
      await bitsAfterPrompts(model, TOKENS, [1], 19);
      const { nodes } = usageSince(model.usage(), before);
      expect(nodes.map(({ calls }) => calls)).toEqual([0, ...Array(count - 1).fill(20)]);
      expect(nodes.reduce((sum, node) => sum + node.expertRows, 0)).toBe(20 * 8 * 4);
      // The last block also reads the outputs' rows of its input, which the stage before it picks out.
      const rowsBack = model.plan.stages.own.first === 7 ? 2 : 1;
      expect(nodes[0].wireBytes / 20).toBeLessThan(rowsBack * 128 * 4 + 128 * 2 + 60 + 60 * (count - 1));
    });
  }
});

test.each(["olmoe", "lfm2moe"])(
  "%s: copies, rollbacks and steps in flight together give what one machine gives",
  async (form) => {
    const path = await generatedModel(form, { layers: 8 });
    const script = async (model, together) => {
      const feed = async (sequence, position, tokens) =>
        bitsOf(
          (await model.step([{ sequence, position, tokens, outputs: 1, sample: false }], { logits: true })).logits,
        );
      const seen = [
        await feed(0, 0, TOKENS.slice(0, 20)),
        await model.sequences.copy(0, 1, 20),
        await model.sequences.copy(0, 2, 9),
      ];
      const rest = [0, 1, 2].map(
        (sequence) => () => feed(sequence, sequence < 2 ? 20 : seen[2], [TOKENS[30 + sequence]]),
      );
      if (together) seen.push(...(await Promise.all(rest.map((step) => step()))));
      else for (const step of rest) seen.push(await step());
      const kept = await model.sequences.rollback(1, 4);
      return [...seen, kept, await feed(1, kept, [7])];
    };
    const expected = await stockOf(path, { sequences: 3 }, (model) => script(model, false));
    expect(await onStages(path, 3, { sequences: 3 }, (model) => script(model, true))).toEqual(expected);
  },
);

test("deploy sends each stage its own tensors and no others, and a run then sends nothing", async () => {
  const path = await generatedModel("olmoe", { layers: 6, seed: 9 });
  const flags = [path, "--local-workers", 2, "--placement", "stages", "--backend", "cpu", "--json"];
  const env = { TITAN_HOME: scratchDir() };
  const { tensors } = await readHeader(await fileSource(path));
  const blockBytes = tensors.filter(({ name }) => name.startsWith("blk.0.")).reduce((sum, { bytes }) => sum + bytes, 0);
  const { nodes } = JSON.parse((await titan(["deploy", ...flags], { env })).stdout);
  expect(nodes.map((node) => node.sent_bytes / blockBytes)).toEqual([2, 2]);
  const { stdout, stderr } = await titan(["run", ...flags, "-p", "hello", "-n", 3], { env });
  expect(stderr).not.toMatch(/local-\d: /);
  expect(JSON.parse(stdout).nodes.map((node) => node.decode.calls)).toEqual([0, 2, 2]);
});
