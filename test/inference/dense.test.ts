import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { connectCluster } from "../../coordinator/cluster/connect.js";
import { describeNodes } from "../../coordinator/inference/nodes.js";
import { titan } from "../support/cli.js";
import { generatedModel } from "../support/generated-models.js";
import { withLoaded } from "../support/logits.js";
import { until } from "../support/network/network.js";
import { scratchDir } from "../support/scratch.js";
import { bitsAfterPrompts, share, useWorkers, variedTokens } from "../support/sharding.js";

const workers = useWorkers(2);
const TOKENS = variedTokens(80, 320);
const path = await generatedModel("dense", { layers: 8 });
const COMMON = { threads: 1, ctx: 256 };
const bits = (model) => bitsAfterPrompts(model, TOKENS, [1, 70]);

test("a dense model gives stock's bits alone and on stages", async () => {
  const stock = await withLoaded(path, { ...COMMON, stock: true }, bits);
  expect(await withLoaded(path, COMMON, bits)).toEqual(stock);
  await withLoaded(path, { ...COMMON, connected: workers() }, async (model) => {
    expect(await bits(model)).toEqual(stock);
    expect(model.topology.placement).toMatchObject({ kind: "stages", leftOut: [] });
    expect(model.usage().nodes.slice(1)).toMatchObject(Array(2).fill({ losses: 0, calls: 6 }));
  });
});

test("one that no node holds alone is cut, and the coordinator sets aside only its own blocks", async () => {
  const whole = await withLoaded(path, COMMON, async ({ plan }) => plan.admission);
  const tight = { ...COMMON, connected: workers(), memory: share(0.3), workerMemory: share(0.5) };
  await withLoaded(path, tight, async ({ plan, topology }) => {
    expect(topology.stages).toHaveLength(2);
    expect(plan.admission.denseBytes).toBeLessThan(0.5 * whole.denseBytes);
    expect(plan.admission.kvBytes).toBeLessThan(0.3 * whole.kvBytes);
  });
});

test("one that the nodes cannot hold together is refused with the figures", async () => {
  const tight = { ...COMMON, connected: workers(), memory: share(0.25), workerMemory: share(0.25) };
  await expect(withLoaded(path, tight, bits)).rejects.toMatchObject({
    code: "over_budget",
    message: expect.stringMatching(
      /is a dense model: its layers need [\d.]+ MB in memory \(weights [\d.]+ MB, KV cache for 256 tokens \d+ kB\), and the nodes can give [\d.]+ MB \(coordinator \d+ kB, local-1 \d+ kB, local-2 \d+ kB\)$/,
    ),
  });
});

test("`run` announces no room for experts", async () => {
  const { code, stderr } = await titan(["run", path, "-p", "Hi", "-n", 2, "--backend", "cpu", "--threads", 1]);
  expect([code, stderr]).toEqual([0, expect.stringMatching(/ on cpu \(.*\)$/m)]);
});

test.each([
  [["run", "-p", "Hi", "--placement", "striped", "--local-workers", 1], "--placement striped"],
  [["run", "-p", "Hi", "--capacity", 4], "--capacity"],
  [["run", "-p", "Hi", "--route-bias", 1], "--route-bias"],
])("%j is refused by name", async ([command, ...flags], what) => {
  const { code, stderr } = await titan([command, path, ...flags]);
  expect([code, stderr]).toEqual([2, expect.stringContaining(`${what} needs routed experts`)]);
});

test("the coordinator takes over a lost worker's blocks, with the same bits", async () => {
  const connected = await connectCluster({ localWorkers: 1, backend: "cpu", threads: 1 });
  try {
    await withLoaded(path, { ...COMMON, connected }, async (model) => {
      const before = await bits(model);
      process.kill(connected.workers[0].local.pid, "SIGKILL");
      await until("the loss", () => describeNodes(model)[1].state !== "ready");
      await model.sequences.reset();
      expect(await bits(model)).toEqual(before);
      expect(model.topology.stages[0].takeover).toBeDefined();
    });
  } finally {
    await connected.close();
  }
});

test("on paper, it stays on one Mac if it fits, and else goes on stages, and the plan can be saved", async () => {
  const cluster = join(scratchDir(), "macs.yaml");
  const mac = "machine: { chip: M4, memory: 16 GB }";
  writeFileSync(cluster, `version: 1\ncoordinator: { ${mac} }\nworkers: [{ name: other, ${mac} }]\n`);
  const plan = async (...flags) => {
    const { stdout, stderr, code } = await titan(["plan", path, "--paper", "--cluster", cluster, "--json", ...flags]);
    expect(code, stderr).toBe(0);
    return JSON.parse(stdout);
  };
  for (const [flags, placement, layers] of [
    [[], "local", [8, 0]],
    [["--memory", "60%", "--worker-memory", "70%"], "stages", [4, 4]],
  ]) {
    const file = `${cluster}.${placement}.yaml`;
    const planned = await plan(...flags, "--output", file);
    expect(planned).toMatchObject({ placement, predicted: { gen_tps: expect.any(Number) } });
    for (const { nodes } of [planned, await plan(...flags, "--placement", file)]) {
      expect(nodes.map((node) => node.layers)).toEqual(layers);
    }
  }
});
