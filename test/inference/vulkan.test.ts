import { expect, test } from "vitest";
import { describeNodes } from "../../coordinator/inference/nodes.js";
import { addon } from "../../native/addon.js";
import { ask } from "../reuse/conversation.js";
import { generatedModel } from "../support/generated-models.js";
import { allLogits, meanKl, withLoaded } from "../support/logits.js";
import { allInSlots, share, useWorkers, variedTokens } from "../support/sharding.js";

// ggml passes over a software driver such as lavapipe unless it is named.
process.env.GGML_VK_VISIBLE_DEVICES ??= "0";
const hasVulkan = addon().describeDevice("auto").backend === "vulkan";

/** As a share of the largest logit. A GPU's kernels round differently for each shape of batch. */
const TOLERANCE = 0.02;
const MAX_KL = 1e-3;

const workers = hasVulkan && useWorkers(1, { backend: "vulkan" });

test("on Vulkan, resident, streamed and remote experts agree with stock llama.cpp", { timeout: 600_000 }, async ({
  skip,
}) => {
  skip(!hasVulkan, "needs a Vulkan driver, and a build with TITAN_GPU=vulkan");
  const path = await generatedModel("olmoe", { layers: 2, denseType: "q8_0" });
  const tokens = variedTokens(7, 320);
  const common = { backend: "auto", maxOutputs: 4, ctx: 256, threads: 1 };
  const stock = await withLoaded(path, { ...common, stock: true }, (model) => allLogits(model, tokens, 4));
  const largest = Math.max(...stock.map(Math.abs));
  const remote = { connected: workers(), workerMemory: share(0.25) };
  for (const options of [await allInSlots(path), { memory: share(0.25) }, remote]) {
    await withLoaded(path, { ...common, ...options }, async (model) => {
      const logits = await allLogits(model, tokens, 4);
      const difference = Math.max(...logits.map((value, at) => Math.abs(value - stock[at])));
      console.log(`Vulkan: largest difference ${(difference / largest).toPrecision(2)} of the largest logit`);
      expect(difference / largest).toBeLessThan(TOLERANCE);
      expect(meanKl(stock, logits, tokens.length)).toBeLessThan(MAX_KL);
      expect(model.engine.cacheStatus().backend).toBe("vulkan");
      for (const node of describeNodes(model)) expect(node.backend).toBe("vulkan");
      for (const node of model.usage().nodes) expect(node.misses + node.residentHits).toBeGreaterThan(0);
    });
  }
});

test("on Vulkan, a prompt agrees with stock in one bank, over several, in waves, and on a worker", {
  timeout: 600_000,
}, async ({ skip }) => {
  skip(!hasVulkan, "needs a Vulkan driver, and a build with TITAN_GPU=vulkan");
  const path = await generatedModel("olmoe", { layers: 2, experts: 48, denseType: "q8_0" });
  const tokens = variedTokens(45, 320);
  const common = { backend: "auto", maxOutputs: tokens.length, ctx: 256, threads: 1 };
  const logitsOf = (options) =>
    withLoaded(path, { ...common, ...options }, async (model) => {
      await model.settle();
      return allLogits(model, tokens, tokens.length);
    });
  const stock = await logitsOf({ stock: true });
  const remote = { connected: workers(), workerMemory: share(0.25) };
  const overBanks = { memory: share(1), recordedGuesses: 1 };
  for (const options of [await allInSlots(path), overBanks, { memory: share(0.25) }, remote]) {
    expect(meanKl(stock, await logitsOf(options), tokens.length)).toBeLessThan(MAX_KL);
  }
});

test("on Vulkan, a conversation from disk goes on as one from memory", { timeout: 600_000 }, async ({ skip }) => {
  skip(!hasVulkan, "needs a Vulkan driver, and a build with TITAN_GPU=vulkan");
  const path = await generatedModel("olmoe", { layers: 2, denseType: "q8_0" });
  const options = { backend: "auto", ctx: 256, chunk: 4, threads: 1, conversations: true, promptCache: 1e9 };
  const request = { prompt: variedTokens(68, 320) };
  const kept = await withLoaded(path, options, (model) => ask(model, request).then(() => ask(model, request)));
  const restored = await withLoaded(path, options, (model) => ask(model, request));
  expect(restored).toMatchObject({ restoredTokens: 67, odds: kept.odds });
});
