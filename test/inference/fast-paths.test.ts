import { expect, test } from "vitest";
import { usageSince } from "../../coordinator/inference/usage.js";
import { generatedModel } from "../support/generated-models.js";
import { allLogits, logitsOf, meanKl, withLoaded } from "../support/logits.js";
import { allInSlots, bitsOf, useWorkers, variedTokens } from "../support/sharding.js";

const workers = useWorkers(2);
const WIDTH = 1024;
const TOKENS = variedTokens(300, 320);
const FAST = { wire: "fast", threads: 1, maxOutputs: TOKENS.length };
const MAX_KL = 1e-3;
const wide = await generatedModel("olmoe", { layers: 3, width: WIDTH, headLength: 256 });
const stock = await logitsOf(wide, TOKENS, { threads: 1, stock: true });

const prefill = (options, before = async (_model) => {}) =>
  withLoaded(wide, { ...FAST, connected: workers(), ...options }, async (model) => {
    await before(model);
    const start = model.usage();
    expect(meanKl(stock, await allLogits(model, TOKENS), TOKENS.length)).toBeLessThan(MAX_KL);
    return usageSince(model.usage(), start).nodes.slice(1);
  });

test("a prompt's rows reach a worker in several frames, unless it streams or the wire is exact", async () => {
  const callsWith = async (options) => (await prefill({ placement: "striped", ...options })).map(({ calls }) => calls);
  for (const calls of await callsWith({})) expect(calls).toBeGreaterThanOrEqual(2 * 3);
  expect(await callsWith({ wire: "exact" })).toEqual([3, 3]);
  expect(await callsWith({ capacity: 4 })).toEqual([3, 3]);
});

test("all the frames of a worker that has frozen are computed elsewhere", async () => {
  const { pid } = workers().workers[0].local;
  const freeze = async () => void process.kill(pid, "SIGSTOP");
  const [frozen] = await prefill({ placement: "striped", hedge: true }, freeze).finally(() =>
    process.kill(pid, "SIGCONT"),
  );
  expect(frozen.expertRows).toBe(0);
  expect(frozen.failovers).toBeGreaterThanOrEqual(2);
});

test("on the fast wire a stage's boundary takes 16 bits a value", async () => {
  const bytesWith = async (wire) => (await prefill({ placement: "stages", wire }))[1].wireBytes;
  const saved = (await bytesWith("exact")) - (await bytesWith("fast"));
  expect(saved / (TOKENS.length * WIDTH)).toBeGreaterThan(3.9);
});

test.each(["q4_0", "q4_k", "mxfp4"])("resident %s experts are repacked as llama.cpp repacks them", async (type) => {
  const path = await generatedModel("olmoe", { layers: 2, expertType: type });
  // The prompt is too short for tiles, which stock does not use on experts.
  const bits = async (options) =>
    bitsOf(await logitsOf(path, TOKENS.slice(0, 40), { threads: 1, promptTokens: 7, ...options }));
  expect(await bits({ wire: "fast", ...(await allInSlots(path)) })).toBe(await bits({ wire: "fast", stock: true }));
});
