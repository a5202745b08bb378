import { spawn } from "node:child_process";
import { readdirSync, rmSync, statfsSync, statSync, truncateSync, utimesSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { loadClusterConfig } from "../../coordinator/cluster/config.js";
import { connectWorker } from "../../coordinator/cluster/connect.js";
import { syncShare } from "../../coordinator/cluster/sync.js";
import { Throttle } from "../../coordinator/cluster/transfer/throttle.js";
import { cliScript } from "../../core/paths.js";
import { readLayout } from "../../models/read-layout.js";
import { startTitan, titan, watchChild } from "../support/cli.js";
import { generatedModel } from "../support/generated-models.js";
import { skipWithoutNetwork, until } from "../support/network/network.js";
import { scratchDir } from "../support/scratch.js";
import { badRecords, clusterFile, everyExpert, flipByte, newWorker, recordFiles } from "./helpers.js";

/** TITAN_KILLS=100 tries more moments than CI has time for. */
const KILLS = Number(process.env.TITAN_KILLS ?? 2);
const moments = fc.sample(fc.noBias(fc.integer({ min: 1, max: 40 })), { seed: 5, numRuns: KILLS });

let worker, store, model, layout, all, allOnWorker;
beforeAll(async () => {
  model = await generatedModel("olmoe");
  layout = await readLayout(model);
  all = everyExpert(layout);
  worker = await newWorker();
  store = worker.hello.storePath;
  const plan = join(scratchDir(), "plan.yaml");
  const layers = all.map(({ index }) => ({ layer: index, experts: { mini: "all" } }));
  writeFileSync(plan, JSON.stringify({ version: 1, layers }));
  allOnWorker = ["--cluster", clusterFile([{ name: "mini", port: worker.local.port }]), "--placement", plan];
});
afterAll(() => worker.local.stop());

const empty = () => recordFiles(store).forEach((path) => void rmSync(path));

async function expectResumed(target, folder, atLeast) {
  expect(await badRecords(folder, layout)).toEqual([]);
  const kept = recordFiles(folder).length;
  expect(kept).toBeGreaterThanOrEqual(atLeast);
  const { sentExperts, damagedExperts } = await syncShare(target, layout, all, { verify: true });
  expect(sentExperts).toBeLessThanOrEqual(64 - kept);
  expect(damagedExperts).toBe(0);
  expect(recordFiles(folder)).toHaveLength(64);
  expect(await badRecords(folder, layout)).toEqual([]);
  await until("no unfinished files", () => readdirSync(join(folder, "incoming")).length === 0);
}

test.each(moments)("a worker killed after %i experts keeps only sound ones", async (count) => {
  empty();
  let killed = false;
  const onProgress = ({ label, doneBytes }) => {
    if (killed || label !== worker.name || doneBytes < count * layout.layers[0].bytesPerExpert) return;
    killed = process.kill(worker.local.pid, "SIGKILL");
  };
  await expect(syncShare(worker, layout, all, { onProgress, throttle: new Throttle(3e6) })).rejects.toMatchObject({
    code: "unavailable",
    message: expect.stringContaining(`worker ${worker.name}`),
  });
  await worker.local.start();
  await expectResumed(worker, store, count);
});

test.each(moments)("a deploy killed after %i experts leaves only sound ones", async (count) => {
  empty();
  const { child, done } = startTitan(["deploy", model, ...allOnWorker, "--bwlimit", "500kB/s"]);
  await until("the experts", () => recordFiles(store).length >= count || child.exitCode !== null);
  child.kill("SIGKILL");
  expect(await done).toMatchObject({ signal: "SIGKILL" });
  await expectResumed(worker, store, count);
});

test("damaged experts never change an answer, and a deploy repairs them", async () => {
  const cluster = [...allOnWorker, "--json"];
  const run = async (...flags) => {
    const prompt = ["-p", "one two three four five six", "-n", 16, "--temp", 0, "--wire", "exact", "--threads", 1];
    const { code, stdout, stderr } = await titan(["run", model, ...prompt, ...flags]);
    expect(code, stderr).toBe(0);
    return JSON.parse(stdout);
  };
  empty();
  const [stock] = await Promise.all([run("--stock", "--json"), titan(["deploy", model, ...cluster])]);
  const records = recordFiles(store);
  // All keep their time, so only reading the flipped ones shows their damage.
  for (const [at, path] of records.entries()) {
    const { mtime } = statSync(path);
    if (at % 8 === 0) truncateSync(path, 1000);
    else for (let offset = 1; offset < 4000; offset += 34) flipByte(path, offset);
    utimesSync(path, mtime, mtime);
  }
  expect(await badRecords(store, layout)).toEqual(records);
  expect((await run(...cluster)).tokens).toEqual(stock.tokens);
  // The worker did read flipped records, and dropped them.
  expect((await badRecords(store, layout)).length).toBeLessThan(Math.floor((records.length * 7) / 8));
  expect((await titan(["deploy", model, ...cluster, "--verify"])).code).toBe(0);
  expect(recordFiles(store)).toEqual(records);
  expect(await badRecords(store, layout)).toEqual([]);
  const repaired = await run(...cluster);
  expect(repaired.tokens).toEqual(stock.tokens);
  expect(repaired.nodes[1].expert_rows).toBeGreaterThan(0);
});

test.skipIf(skipWithoutNetwork())("a full disk is refused beforehand, and survived midway", async () => {
  const disk = scratchDir();
  const script = 'mount -t tmpfs -o size=4m tmpfs "$0" && exec "$@" --store "$0"';
  const command = [process.execPath, cliScript, "worker", "--port", "0", "--backend", "cpu", "--json"];
  const env = { ...process.env, TITAN_HOME: scratchDir() };
  const { child, output } = watchChild(
    spawn("unshare", ["-m", "sh", "-c", script, disk, ...command], { env, timeout: 100_000 }),
  );
  onTestFinished(() => void child.kill("SIGKILL"));
  const { port } = JSON.parse(await until("the worker", () => output.stdout));
  const small = await connectWorker((await loadClusterConfig(clusterFile([{ name: "small", port }]))).workers[0]);
  const seen = `/proc/${child.pid}/root${disk}`;
  const filler = join(seen, "filler");
  const fill = (leaveBytes) => writeFileSync(filler, Buffer.alloc(statfsSync(seen).bavail * 4096 - leaveBytes));

  fill(1e6);
  for (const dryRun of [true, false]) {
    await expect(syncShare(small, layout, all, { dryRun })).rejects.toThrow(/^worker small: 3.15 MB more do not fit/);
  }
  expect(recordFiles(seen)).toEqual([]);
  rmSync(filler);

  let filled = false;
  const onProgress = ({ label, doneBytes }) => {
    if (filled || label !== "small" || doneBytes === 0) return;
    filled = true;
    fill(500_000);
  };
  await expect(syncShare(small, layout, all, { onProgress, throttle: new Throttle(1e6) })).rejects.toMatchObject({
    message: "worker small: its disk is full",
    hint: expect.stringContaining("deploy again"),
  });
  rmSync(filler);
  await expectResumed(small, seen, 1);
});
