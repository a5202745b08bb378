import { closeSync, openSync, readdirSync, statSync, utimesSync, writeSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { connectLocalWorker } from "../../coordinator/cluster/connect.js";
import { LocalWorker } from "../../coordinator/cluster/local-workers.js";
import { feed } from "../../coordinator/inference/feed.js";
import { NO_WORKERS } from "../../coordinator/inference/load.js";
import { describeNodes } from "../../coordinator/inference/nodes.js";
import { titan } from "../support/cli.js";
import { KINDS, runFaults } from "../support/faults/driver.js";
import { generatedModel } from "../support/generated-models.js";
import { withLoaded } from "../support/logits.js";
import { skipWithoutNetwork, until } from "../support/network/network.js";
import { bitsAfterPrompts, bitsOf, share, useWorkers, variedTokens } from "../support/sharding.js";

const path = await generatedModel("olmoe");
const TOKENS = variedTokens(40, 320);
const bits = (model) => bitsAfterPrompts(model, TOKENS, [30], 4);
const stock = await withLoaded(path, { stock: true, threads: 1 }, bits);

describe.skipIf(skipWithoutNetwork())(
  "on the test network, no fault fails a request or spoils its tokens, and workers rejoin",
  () => {
    test.each([
      ["striped", [0, 1, 2, 3, 4]],
      ["stages", [15, 1, 18]],
    ])("%s", async (placement, seeds) => {
      const outcomes = [];
      for await (const { kind, right } of runFaults(seeds, placement)) outcomes.push([kind, right]);
      expect(outcomes).toEqual(seeds.map((seed) => [KINDS[seed % KINDS.length], true]));
    });
  },
);

describe("with two workers", () => {
  const workers = useWorkers(2);
  const load = (options, use) => withLoaded(path, { connected: workers(), threads: 1, ...options }, use);
  const rowsDuring = async (model) => {
    const before = model.usage().nodes;
    expect(await bits(model)).toEqual(stock);
    return model.usage().nodes.map((node, at) => node.expertRows - before[at].expertRows);
  };

  test("a slow worker's calls are hedged, and its share goes to its replica", async () => {
    await load({ replicas: 1, hedge: true }, async (model) => {
      const { pid } = workers().workers[0].local;
      process.kill(pid, "SIGSTOP");
      const [own, frozen, replica] = await rowsDuring(model).finally(() => process.kill(pid, "SIGCONT"));
      expect(frozen).toBe(0);
      expect(replica).toBeGreaterThan(1.3 * own);
      expect(model.usage().nodes[1].failovers).toBe(1);
      await until("its return", async () => (await rowsDuring(model))[1] > 0, 30_000);
    });
  });

  test("a record that has rotted is never served, and is sent again", async () => {
    const objects = join(workers().workers[0].hello.storePath, "objects");
    const rot = (name) => {
      const record = join(objects, name);
      const { atime, mtime } = statSync(record);
      const file = openSync(record, "r+");
      writeSync(file, Buffer.from("rot"), 0, 3, 100);
      closeSync(file);
      utimesSync(record, atime, mtime);
    };
    await load({ cold: true, memory: share(0.1), workerMemory: share(0.1), predictor: "none" }, async (model) => {
      const healthy = await rowsDuring(model);
      readdirSync(objects, { recursive: true })
        .filter((entry) => entry.length > 32)
        .forEach(rot);
      await rowsDuring(model);
      expect(describeNodes(model)[1].cause).toMatch(/expert \d+ of layer \d is damaged/);
      await until("the repair", async () => String(await rowsDuring(model)) === String(healthy), 30_000);
    });
  });
});

test("a stage that gave its memory back while idle is rebuilt from the tokens", async () => {
  // It must outlast a load and a step.
  const idle = process.env.TITAN_SANITIZE ? "10s" : "0.3s";
  const local = new LocalWorker(9, { backend: "cpu", threads: 1, args: ["--idle", idle] });
  await local.start();
  onTestFinished(() => local.stop());
  const worker = await connectLocalWorker(local);
  const goOn = async (model, pause) => {
    await bitsAfterPrompts(model, TOKENS, [30], 0);
    await pause();
    for await (const { logits } of feed(model, [TOKENS[30]], { from: 30, logits: true })) return bitsOf(logits);
  };
  await withLoaded(
    path,
    { connected: { ...NO_WORKERS, workers: [worker] }, placement: "stages", threads: 1 },
    async (model) => {
      const unloaded = () => until("the memory's return", async () => (await worker.statistics()).holds[0].bytes === 0);
      expect(`30+1: ${await goOn(model, unloaded)}`).toBe(stock[1]);
      expect(model.usage().nodes[1].losses).toBe(0);
    },
  );
});

test("28 small workers form a cluster and answer", { timeout: 240_000 }, async () => {
  const model = await generatedModel("olmoe", { experts: 64, k: 8, layers: 2 });
  const run = async (...flags) => {
    const common = [
      "-p",
      "a lab full of Macs",
      "-n",
      8,
      "--temp",
      0,
      "--wire",
      "exact",
      "--backend",
      "cpu",
      "--threads",
      1,
    ];
    return JSON.parse((await titan(["run", model, ...common, "--json", ...flags], { timeoutMs: 200_000 })).stdout);
  };
  const { tokens, nodes } = await run("--local-workers", 28, "--worker-memory", "1 MB", "--no-hedge");
  expect(tokens).toEqual((await run("--stock")).tokens);
  expect(nodes.filter((node) => node.expert_rows > 0)).toHaveLength(29);
});
