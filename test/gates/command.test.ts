import { once } from "node:events";
import { readFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { LocalWorker } from "../../coordinator/cluster/local-workers.js";
import { fileOf, recordsIn, SHORT_WORKLOAD } from "../bench/helpers.js";
import { titan } from "../support/cli.js";
import { generatedModel } from "../support/generated-models.js";
import { scratchDir } from "../support/scratch.js";
import { clusterFile } from "../sync/helpers.js";

const model = await generatedModel("qwen3moe");
const workload = fileOf("workload.yaml", SHORT_WORKLOAD);
const planted = (FAULTS) => ({ FAULTS, NODE_OPTIONS: `--import=${new URL("faults.mjs", import.meta.url).href}` });
const sound = new LocalWorker(1, { backend: "cpu", threads: 1 });
const faulty = new LocalWorker(2, { backend: "cpu", threads: 1, env: planted("perturb,overrun") });

/** The cable to the sound worker, which delays what it carries there. */
const cable = { delayMs: 0 };
const proxy = createServer({ noDelay: true }, (near) => {
  const far = connect({ host: "127.0.0.1", port: sound.port, noDelay: true });
  near.on("data", (bytes) => (cable.delayMs ? setTimeout(() => far.write(bytes), cable.delayMs) : far.write(bytes)));
  near.on("error", () => {}).on("close", () => far.destroy());
  far.on("error", () => {}).pipe(near);
});

let cluster;
beforeAll(async () => {
  await Promise.all([sound.start(), faulty.start(), once(proxy.listen(0, "127.0.0.1"), "listening")]);
  cluster = clusterFile([
    { name: "faulty", port: faulty.port },
    { name: "sound", port: proxy.address().port },
  ]);
});
afterAll(() => Promise.all([sound.stop(), faulty.stop(), proxy.close()]));

async function gate(args, env = {}) {
  const flags = ["--cluster", cluster, "--backend", "cpu", "--threads", 1, "--workload", workload, "--json"];
  const { code, stdout, stderr } = await titan(["gate", model, ...args, ...flags], { env });
  expect(stdout, stderr).not.toBe("");
  return { code, ...Object.fromEntries(JSON.parse(stdout).gates.map((judged) => [judged.name, judged])) };
}

/** The gate failed, and only for findings that name the node and the cause. */
function expectRed({ verdict, findings }, node, cause) {
  expect(verdict, JSON.stringify(findings)).toBe("fail");
  const failed = findings.filter((finding) => finding.verdict === "fail");
  expect(failed.map((finding) => finding.node)).toEqual(failed.map(() => node));
  expect(failed[0].text).toMatch(cause);
}

const baseline = join(scratchDir(), "baseline.jsonl");

test("the built-in suite finds a sound cluster's output right, and one repeat too few to judge speed", async () => {
  const junit = join(scratchDir(), "gates.xml");
  const gates = await gate(["--nodes", "sound", "--repeats", 1, "-o", baseline, "--junit", junit]);
  for (const name of ["numerical", "fast", "greedy", "memory", "failover"])
    expect(gates[name], name).toMatchObject({ verdict: "pass" });
  expect(gates.numerical.summary).toBe("largest logit difference 0 (limit 0.001) from stock llama.cpp, over 5 loads");
  for (const name of ["prefetch", "scaling"]) expect(gates[name], name).toMatchObject({ verdict: "inconclusive" });
  expect(recordsIn(baseline).filter(({ kind }) => kind === "gate")).toHaveLength(9);
  expect(readFileSync(junit, "utf8")).toMatch(
    /tests="9".*name="scaling"><skipped message="inconclusive: decode on 2 nodes/s,
  );
});

test("a worker that perturbs its output and overruns its budget turns five gates red", async () => {
  const checks = [{ check: "numerical", nodes: 3, cache: "50%" }, "fast", "greedy", "failover", "memory"];
  const gates = await gate([fileOf("gates.yaml", { gates: checks })]);
  expect(gates.code).toBe(1);
  expectRed(gates.numerical, "faulty", /largest logit difference \d.*the results of faulty are off/);
  expectRed(gates.fast, "faulty", /mean KL \d/);
  expectRed(gates.greedy, "faulty", /token \d of short\/heldout\/1 is ".*", not ".*", which led by \d/);
  expectRed(gates.failover, "faulty", /with faulty dropped after token 3: .*largest logit difference/);
  expectRed(gates.memory, "faulty", /faulty peaked at \d+ MB of the 300 MB allowed/);
});

test("a cache that is too small and a prefetcher that costs time turn their gates red", async () => {
  const flags = ["--nodes", "sound", "--only", "cache,prefetch", "--repeats", 3, "--warmup", 0, "--baseline", baseline];
  const gates = await gate(flags, planted("bad cache"));
  expectRed(gates.cache, "coordinator", /(hit rate|disk reads a token) is .*\(baseline /);
  expectRed(gates.prefetch, "coordinator", /with prefetching over none is 0\.\d+x/);
});

test("a throttled link turns the link and scaling gates red against the planner's figures", async () => {
  cable.delayMs = 40;
  const gates = await gate([
    "--nodes",
    "sound",
    "--only",
    "link,scaling",
    "--repeats",
    3,
    "--warmup",
    0,
    "-n",
    3,
    "--no-hedge",
  ]);
  expectRed(gates.link, "sound", /round trip to sound is .*the planner counts on/);
  expectRed(gates.scaling, "sound", /on 2 nodes over one is .*predicted.*waiting for workers/);
});
