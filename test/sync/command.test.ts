import { readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { Throttle } from "../../coordinator/cluster/transfer/throttle.js";
import { parseRate } from "../../library/rate.js";
import { titan } from "../support/cli.js";
import { generatedModel } from "../support/generated-models.js";
import { scratchDir } from "../support/scratch.js";
import { clusterFile, flipByte, newWorker, recordFiles } from "./helpers.js";

const store = join(scratchDir(), "Zoë's store");
let model, workers, entries;
beforeAll(async () => {
  model = await generatedModel("olmoe");
  workers = await Promise.all([newWorker(["--store", store]), newWorker(), newWorker()]);
  entries = workers.map(({ local }, at) => ({ name: "abc"[at], port: local.port }));
  await workers[2].local.stop();
});
afterAll(() => Promise.all(workers.map(({ local }) => local.stop())));

const deploy = (cluster, ...flags) =>
  titan(["deploy", model, "--cluster", clusterFile(cluster), "--placement", "striped", ...flags]);

test("a dry run says what the deploy then sends, and a worker that is away stops no other", async () => {
  const planned = JSON.parse((await deploy(entries, "--dry-run", "--full", "--json")).stdout);
  expect(recordFiles(store)).toEqual([]);
  const { code, stdout, stderr } = await deploy(entries, "--full", "--json", "--bwlimit", "8MB/s");
  const { nodes, sent_bytes } = JSON.parse(stdout);
  expect(code).toBe(1);
  expect(nodes).toMatchObject([
    { name: "a", status: "ok", store, sent_experts: recordFiles(store).length },
    { name: "b", status: "ok" },
    { name: "c", status: "failed", error: { code: "unavailable" } },
  ]);
  expect(nodes[0].sent_experts).toBeGreaterThan(0);
  expect(planned).toMatchObject({ dry_run: true, sent_bytes });
  expect(nodes[0].full_path).toContain(store);
  expect(readFileSync(nodes[0].full_path).equals(readFileSync(model))).toBe(true);
  expect(stderr).toMatch(/^a: .* of .*B\/s, /m);
  expect(stderr).toMatch(/error: worker c .*ECONNREFUSED.*\n {2}hint: .*titan up/);
});

test("--nodes leaves a worker out, and --verify says what it repaired", async () => {
  flipByte(recordFiles(store)[0], 9);
  const { code, stdout, stderr } = await deploy(
    entries.with(1, { ...entries[1], store: "~/elsewhere" }),
    "--nodes",
    "a,b",
    "--verify",
  );
  expect(stderr).toMatch(/worker b keeps its store in .*, not in ~\/elsewhere.*titan up/);
  expect({ code, stdout }).toEqual({
    code: 0,
    stdout: expect.stringMatching(/^a .* 1 damaged, repaired\nb .* up to date\n/m),
  });
});

test("a disk limit fails its worker alone, and a drained worker is no failure", async () => {
  await workers[1].setDraining(true);
  rmSync(join(store, "whole-models"), { recursive: true });
  const limited = await deploy([{ ...entries[0], disk: "1 MB" }, entries[1]], "--full", "--prune");
  expect(limited.code).toBe(1);
  expect(limited.stdout).toMatch(/^a .* failed\nb .* drained\n/m);
  expect(limited.stderr).toMatch(
    /^error: worker a: .* would pass its disk limit of 1 MB.*\n.*disk: in cluster.yaml.*\n$/m,
  );
});

test("without workers, deploy says so before it looks for the model", async () => {
  expect(await titan(["deploy", "missing.gguf"])).toMatchObject({
    code: 2,
    stderr: expect.stringMatching(/no workers to deploy to\n.*titan init/),
  });
});

test("a rate is read as people write it", () => {
  for (const text of ["50MB/s", " 50 mb ", "50M", "50MBps", "400Mbit/s", "400 Mbps", "400Mb/s", "0.4gbit"]) {
    expect(parseRate(text), text).toBe(50e6);
  }
  expect(["1MiB/s", "1024", "0"].map(parseRate)).toEqual([2 ** 20, 2 ** 20, 0]);
  for (const text of ["", "fast", "-5MB", "10B/s"]) expect(() => parseRate(text), text).toThrow(/kB\/s|MB\/s/);
});

test("a throttle holds its rate, and saves up little while idle", () => {
  const throttle = new Throttle(1e6);
  expect([1, 2, 3].map(() => throttle.book(1e5, 60_000))).toEqual([50, 150, 250]);
});
