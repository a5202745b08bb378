import { beforeAll, expect, test } from "vitest";
import { titan } from "../support/cli.js";
import { generatedModel } from "../support/generated-models.js";
import { allLogits, logitsOf, withLoaded } from "../support/logits.js";
import { useWorkers } from "../support/sharding.js";
import { variedTokens } from "../support/varied-tokens.js";

const workers = useWorkers(1);
const TOKENS = variedTokens(60, 320);
const QUARTER = { kind: "share", share: 0.25 };
const STREAMED = { threads: 1, memory: QUARTER, predictor: "none", cold: true, maxOutputs: 20 };

let path;
beforeAll(async () => {
  path = await generatedModel("qwen3moe");
});

const decode = (options, model = path) =>
  withLoaded(model, { ...STREAMED, ...options }, async (loaded) => ({
    logits: await allLogits(loaded, TOKENS, 20),
    misses: loaded.usage().nodes.map((node) => node.misses),
  }));

test("at 0, and where it has nothing to change, the logits are stock llama.cpp's, bit for bit", async () => {
  const stock = await logitsOf(path, TOKENS, { stock: true, threads: 1, promptTokens: 20, maxOutputs: 20 });
  expect((await decode({ routeBias: 0 })).logits).toEqual(stock);
  expect((await decode({ routeBias: 1, routeKeep: 4 })).logits).toEqual(stock);
});

test.each(["qwen3moe", "gpt-oss", "deepseek2"])("more bias means fewer misses and other logits: %s", async (form) => {
  const model = await generatedModel(form);
  const runs = [];
  for (const routeBias of [0, 0.2, 1]) runs.push(await decode({ routeBias }, model));
  expect(runs[1].misses[0]).toBeLessThan(runs[0].misses[0]);
  expect(runs[2].misses[0]).toBeLessThan(runs[1].misses[0]);
  expect(runs[2].logits).not.toEqual(runs[0].logits);
  expect(runs[2].logits.every(Number.isFinite)).toBe(true);
});

test("it keeps the top choices, and swaps the rest only for resident experts", async () => {
  await withLoaded(path, { ...STREAMED, routeBias: 1, recordedGuesses: 4 }, async (model) => {
    let swaps = 0;
    for (const [position, token] of TOKENS.entries()) {
      const resident = new Set(model.engine.hotSet());
      await model.step([{ sequence: 0, position, tokens: [token], outputs: 1, sample: false }]);
      for (const [layer, { topk, probs }] of (await model.engine.takeRouting()).entries()) {
        const ranked = [...probs.keys()].sort((a, b) => probs[b] - probs[a]);
        expect([...topk.subarray(0, 2)]).toEqual(ranked.slice(0, 2));
        expect(new Set(topk).size).toBe(4);
        const swapped = [...topk].filter((expert) => ranked.indexOf(expert) >= 4);
        for (const expert of swapped) expect(resident).toContain(layer * 65_536 + expert);
        swaps += swapped.length;
      }
    }
    expect(swaps).toBeGreaterThan(50);
  });
});

test("it favours what a worker holds too", async () => {
  const cluster = { connected: workers(), placement: "striped", memory: { kind: "share", share: 0.15 } };
  const options = { ...cluster, workerMemory: cluster.memory };
  const [plain, biased] = [await decode(options), await decode({ ...options, routeBias: 1 })];
  const rate = (run) => run.misses[1] / run.misses[0];
  expect(biased.misses[1]).toBeLessThan(0.85 * plain.misses[1]);
  expect(rate(biased)).toBeGreaterThan(0.6 * rate(plain));
});

test("every output of a biased run says that it is lossy", async () => {
  const run = (...flags) =>
    titan(["run", path, "-p", "hi", "--raw", "-n", 4, "--memory", "25%", "--threads", 1, ...flags]);
  const [json, text, plain, stock] = await Promise.all([
    run("--route-bias", 0.5, "--json"),
    run("--route-bias", 0.5),
    run("--json"),
    run("--route-bias", 0.5, "--stock"),
  ]);
  expect(JSON.parse(json.stdout)).toMatchObject({ lossy: true, route_bias: 0.5 });
  expect(text.stderr).toMatch(/lossy: a route bias of 0.5.*\(lossy: route bias 0.5\)/s);
  expect(JSON.parse(plain.stdout)).toMatchObject({ lossy: false, route_bias: 0 });
  expect(plain.stderr).not.toMatch(/lossy/);
  expect(stock).toMatchObject({ code: 2, stderr: expect.stringMatching(/--stock .* cannot take --route-bias/) });
});
