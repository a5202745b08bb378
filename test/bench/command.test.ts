import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { credentials } from "@grpc/grpc-js";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { LocalWorker } from "../../coordinator/cluster/local-workers.js";
import { createAuthority, issueCertificate } from "../../deploy/keys-certificates.js";
import { channelOptions } from "../../proto/channel.js";
import { BenchService, NodeService } from "../../proto/services.js";
import { startTitan, titan } from "../support/cli.js";
import { generatedModel } from "../support/generated-models.js";
import { until } from "../support/network/network.js";
import { scratchDir } from "../support/scratch.js";
import { clusterFile } from "../sync/helpers.js";
import { fileOf, recordsIn, SHORT_WORKLOAD } from "./helpers.js";

const model = await generatedModel("qwen3moe");
const CPU = ["--backend", "cpu", "--threads", 1];

test("an interrupted benchmark resumes, and runs nothing twice", async () => {
  const file = fileOf("bench.yaml", {
    repeats: 1,
    template: "chat",
    output_lengths: [5],
    families: { talk: { heldout: [["Name a river.", "And another?"]] } },
    arms: { cold: { start: "cold", memory: "50%" }, many: { concurrency: 3 } },
  });
  const [output, csv] = ["results.jsonl", "results.csv"].map((name) => join(scratchDir(), name));
  const args = ["bench", model, file, ...CPU, "--tag", "first try", "-o", output, "--csv", csv, "--json"];
  const first = startTitan(args);
  await until("the first run", () => first.output.stderr.includes("[1/2] cold, talk"));
  first.child.kill("SIGINT");
  expect((await first.done).code).toBe(130);

  const { code, stdout, stderr } = await titan(args);
  expect(code, stderr).toBe(0);
  expect(stderr).toContain("resuming");
  const records = recordsIn(output);
  expect(JSON.parse(stdout).results).toEqual(records);
  expect(records).toMatchObject([
    { arm: "cold", turn: 1, start: "cold", prompt: "Name a river.", cached_tokens: 0, generated_tokens: 5 },
    { arm: "cold", turn: 2, prompt: "And another?" },
    { arm: "many", turn: 1, start: "warm", concurrency: 3, generated_tokens: 15 },
    { arm: "many", turn: 2 },
  ]);
  expect(new Set(records.map(({ session }) => session.id)).size).toBe(1);
  const [cold, next] = records;
  expect(next.cached_tokens).toBeGreaterThanOrEqual(cold.prompt_tokens);
  expect(cold.nodes[0].disk_bytes).toBeGreaterThan(0);
  expect(cold.provenance).toMatchObject({
    tag: "first try",
    command: expect.stringContaining("--tag 'first try'"),
    model_hash: expect.stringMatching(/^\w{32}$/),
  });
  expect(readFileSync(csv, "utf8")).toContain('"And another?"');
});

test("a server at a URL is timed from the client, in the form that it takes", async () => {
  const server = createServer(async (request, response) => {
    if (request.url === "/v1/models") return response.end('{"data": [{"id": "peer"}]}');
    if (request.url !== "/v1/chat/completions") return response.writeHead(404).end();
    const body = JSON.parse(Buffer.concat(await request.toArray()).toString());
    if (body.model !== "peer" || "ignore_eos" in body) return response.writeHead(400).end();
    const send = (chunk) => response.write(`data: ${JSON.stringify(chunk)}\r\n\r\n`);
    send({ choices: [{ delta: { role: "assistant" } }] });
    for (const content of ["one ", "two ", "three"]) {
      await new Promise((resolve) => setTimeout(resolve, 20));
      send({ choices: [{ delta: { content } }] });
    }
    send({ choices: [], usage: { prompt_tokens: 9, completion_tokens: 6 } });
    response.end("data: [DONE]\n\n");
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close());
  const url = `http://127.0.0.1:${server.address().port}`;
  const file = fileOf("bench.yaml", { ...SHORT_WORKLOAD, arms: { peer: { url }, wrong: { url: `${url}/v2` } } });
  const { code, stdout, stderr } = await titan(["bench", model, file, "--repeats", 1, "--prompts", 1, "--json"]);
  const { results, failures } = JSON.parse(stdout);
  expect(results).toMatchObject([
    { arm: "peer", text: "one two three", prompt_tokens: 9, generated_tokens: 6, nodes: [] },
  ]);
  expect(results[0].ttft_ms).toBeGreaterThan(15);
  expect(failures).toMatchObject([{ arm: "wrong" }]);
  expect([code, stderr]).toEqual([1, expect.stringContaining("/v2 answered 404")]);
});

// macOS has only one loopback address unless more are configured.
describe.skipIf(process.platform === "darwin")("workers with addresses of their own", () => {
  const hosts = ["127.0.0.2", "127.0.0.3"];
  const workers = hosts.map(
    (host, at) => new LocalWorker(at + 1, { backend: "cpu", threads: 1, args: ["--host", host, "--memory", "1MB"] }),
  );
  let cluster;
  beforeAll(async () => {
    await Promise.all(workers.map((worker) => worker.start()));
    cluster = ["--cluster", clusterFile(hosts.map((host, at) => ({ name: "ab"[at], host, port: workers[at].port })))];
  });
  afterAll(() => Promise.all(workers.map((worker) => worker.stop())));

  test("lead their own jobs side by side once they hold the model, and borrow each other", async () => {
    const arms = { a: { leader: "a" }, b: { leader: "b" }, both: { leader: "a", nodes: 2, placement: "striped" } };
    const file = fileOf("bench.yaml", { ...SHORT_WORKLOAD, repeats: 1, prompts: 1, arms });
    const args = ["bench", model, file, ...cluster, "--no-micro", "--no-hedge", "--json"];
    expect(await titan(args)).toMatchObject({ code: 2, stderr: expect.stringContaining("--full --nodes a") });
    expect((await titan(["deploy", model, "--full", "--placement", "local", ...cluster])).code).toBe(0);
    const { code, stdout, stderr } = await titan(args);
    expect(code, stderr).toBe(0);
    const runs = Object.fromEntries(
      recordsIn(join(process.env.TITAN_HOME, JSON.parse(stdout).file)).map((run) => [run.arm, run]),
    );
    expect(runs).toMatchObject({
      a: { alongside: ["b"], nodes: [{ name: "a", budget_bytes: 1e6 }] },
      b: { alongside: ["a"], nodes: [{ name: "b" }], text: runs.a.text },
      both: { alongside: [], nodes: [{ name: "a" }, { name: "b" }], lost_workers: [] },
    });
    expect(runs.both.nodes[1].expert_rows).toBeGreaterThan(0);
  });

  test("let a leader in only with the job's keys, for the job's calls and while it lasts", async () => {
    const keysOf = async (authority, role) => issueCertificate(authority, role, "job");
    const authority = await createAuthority();
    const owner = new BenchService(`${hosts[0]}:${workers[0].port}`, credentials.createInsecure(), {
      "grpc.enable_http_proxy": 0,
    });
    onTestFinished(() => owner.close());
    const loan = owner.lend(await keysOf(authority, "worker")).on("error", () => {});
    const [{ port }] = await once(loan, "data");
    const call = ({ key, certificate }, method) => {
      const tls = credentials.createSsl(...[authority.certificate, key, certificate].map((pem) => Buffer.from(pem)));
      const client = new NodeService(`${hosts[0]}:${port}`, tls, channelOptions());
      return new Promise((resolve) => client[method]({}, (error) => resolve(error?.code ?? "served"))).finally(() =>
        client.close(),
      );
    };
    const [UNIMPLEMENTED, UNAVAILABLE] = [12, 14];
    const leader = await keysOf(authority, "coordinator");
    expect(await call(leader, "handshake")).toBe("served");
    expect(await call(leader, "drain")).toBe(UNIMPLEMENTED);
    expect(await call(await keysOf(await createAuthority(), "coordinator"), "handshake")).toBe(UNAVAILABLE);
    loan.cancel();
    await until("the port to close", async () => (await call(leader, "handshake")) === UNAVAILABLE);
    const [refusal] = await once(owner.lead({ modelFile: "../x.gguf", job: "{}" }), "error");
    expect(refusal.details).toContain("does not hold");
  });

  test("each get a lane in a run's timeline, with a slice for every call", async () => {
    const path = join(scratchDir(), "trace.json");
    const flags = [...cluster, ...CPU, "--placement", "striped", "--no-hedge", "--timeline", path, "--json"];
    const { nodes } = JSON.parse((await titan(["run", model, "-p", "Hi", "-n", 3, "--temp", 0, ...flags])).stdout);
    const { traceEvents } = JSON.parse(readFileSync(path, "utf8"));
    const lanes = traceEvents.filter(({ name }) => name === "process_name");
    expect(lanes.map(({ args }) => args.name)).toEqual(["coordinator", "a", "b"]);
    const slices = lanes.map((lane) => traceEvents.filter(({ pid, ph }) => pid === lane.pid && ph === "X"));
    expect(slices[0].map(({ name }) => name)).toEqual(["prompt", "token 2", "token 3"]);
    expect(slices.map((lane) => lane.filter(({ name }) => name.startsWith("layer ")).length)).toEqual(
      nodes.map(({ calls }) => calls),
    );
    // Perfetto drops a slice that only partly covers another on its track.
    const straddles = (a, b) => a.tid === b.tid && a.ts < b.ts && b.ts < a.ts + a.dur && a.ts + a.dur < b.ts + b.dur;
    expect(slices.flat().filter((a, _, all) => a.dur < 0 || all.some((b) => straddles(a, b)))).toEqual([]);
  });

  test("are measured over gRPC, and a run that loses one is marked", async () => {
    const file = fileOf("bench.yaml", { ...SHORT_WORKLOAD, output_lengths: [100], repeats: 1, warmup: 0 });
    const bench = startTitan([
      "bench",
      model,
      file,
      ...cluster,
      "--nodes",
      "b",
      "--placement",
      "striped",
      ...CPU,
      "--json",
    ]);
    await until("the first run", () => bench.output.stderr.includes("[1/2] titan, short"));
    process.kill(workers[1].pid, "SIGKILL");
    const { stdout, stderr } = await bench.done;
    const {
      results,
      arms,
      workers: [micro],
    } = JSON.parse(stdout);
    expect(results.map((run) => run.lost_workers)).toEqual([[], ["b"]]);
    expect(arms).toMatchObject([{ marked_runs: 1, gen_tps: { value: results[0].gen_tps } }]);
    expect(stderr).toContain("lost a worker");
    for (const field of [
      "round_trip_ms",
      "link_bytes_per_sec",
      "disk_bytes_per_sec",
      "decode_bytes_per_sec",
      "miss_read_ms",
      "miss_install_ms",
      "miss_compute_ms",
    ]) {
      expect(micro[field], field).toBeGreaterThan(0);
    }
  });
});
