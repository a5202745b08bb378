import { describe, expect, test } from "vitest";
import { describeBench } from "../../lab/bench/bench.js";
import { loadBenchFile } from "../../lab/bench/bench-file.js";
import { expandMatrix } from "../../lab/bench/matrix.js";
import { familiesOf, loadWorkload, selectPrompts } from "../../lab/common/workload.js";
import { loadGateFile } from "../../lab/gates/gate-file.js";
import { describeSuite } from "../../lab/gates/suite.js";
import { ENGINE_SETTINGS } from "../../library/lab.js";
import { fileOf } from "./helpers.js";

const bench = async (text) =>
  describeBench(await loadBenchFile(fileOf("bench.yaml", text), ENGINE_SETTINGS), undefined);
const suite = async (text) => describeSuite(await loadGateFile(fileOf("gates.yaml", text), ENGINE_SETTINGS), undefined);
const counting = (count) => Array.from({ length: count }, (_, at) => at + 1);

describe("workloads", () => {
  test("the shipped one has six families, and holds out no prompt that it fits on", async () => {
    const workload = await loadWorkload();
    const families = ["general", "code", "reasoning", "multilingual", "long-context", "drift"];
    expect(familiesOf(workload)).toEqual(families);
    expect(new Set(workload.prompts.map(({ input }) => input)).size).toBe(67);
    expect(selectPrompts(workload, { split: "heldout", limit: 6 }).map(({ family }) => family)).toEqual(families);
  });

  test("chat takes a history and later turns", async () => {
    const turns = [{ role: "System", content: "Be brief." }, "Name a river.", "And another?", { Retry: true }];
    const { prompts } = await loadWorkload(
      fileOf("w.yaml", { template: "chat", families: { talk: { fit: [turns] } } }),
    );
    expect(prompts[0]).toMatchObject({
      input: [{ role: "system" }, { role: "user", content: "Name a river." }],
      followUps: ["And another?", { retry: true }],
    });
  });

  test("the shipped agent's conversation has ten later turns and a retry", async () => {
    const { prompts, outputLengths } = await loadWorkload("agent");
    expect(outputLengths).toEqual([200]);
    expect(prompts.map(({ followUps }) => followUps.map((turn) => typeof turn))).toEqual([
      [...Array(3).fill("string"), "object", ...Array(7).fill("string")],
    ]);
  });

  test.each([
    ["text", "p.txt", "\uFEFFcafé\r\n\r\nb: c\r\n"],
    ["UTF-16 text", "p.txt", Buffer.from("\uFEFFcafé\nb: c", "utf16le")],
    ["JSON Lines", "p.jsonl", '"café"\n{"Prompt": "b: c", "id": 7}\n'],
    ["JSON Lines under another name", "p", '{"text": "café"}\n{"text": "b: c"}'],
    ["YAML", "p.YML", '\uFEFFFamilies:\r\n  a:\r\n    Held-Out: [café, "b: c"]\r\n'],
  ])("%s is read as people save it", async (_, name, content) => {
    expect((await loadWorkload(fileOf(name, content))).prompts.map(({ input }) => input)).toEqual(["café", "b: c"]);
  });

  test.each([
    ["p.yaml", "families:\n  code:\n    fit: []\n", /line 2: families.code: the family is empty/],
    ["p.yaml", "families:\n  code:\n    fit:\n      - Q: why\n", /line 4: .*expected text/],
    ["p.yaml", "families:\n  code:\n    fit: [[a, b]]\n", /need the chat template/],
    ["p.yaml", "template: chat\nfamilies:\n  a:\n    - [{ retry: true }, b]\n", /no answer to retry/],
    ["p.jsonl", '"a"\n{"prompt": "b"\n', /line 2: not JSON/],
    ["p.txt", "\n \n", /has 0 prompts/],
  ])("%s is refused: %j", async (name, content, message) => {
    await expect(loadWorkload(fileOf(name, content))).rejects.toMatchObject({
      exitCode: 2,
      message: expect.stringMatching(message),
    });
  });
});

describe("a matrix", () => {
  test("varies each arm in what it does not set, and a URL only in what a client can", () => {
    const arms = { own: { policy: "lru" }, peer: { url: "http://127.0.0.1:1" } };
    const matrix = { policy: ["decay", "lfu"], memory: ["25%", "50%"], length: ["8"], concurrency: ["1"] };
    expect(expandMatrix(arms, matrix).map(({ label, settings }) => [label, settings])).toEqual([
      ["own memory=25%", { policy: "lru", memory: "25%", length: "8", concurrency: "1" }],
      ["own memory=50%", { policy: "lru", memory: "50%", length: "8", concurrency: "1" }],
      ["peer", { url: "http://127.0.0.1:1", length: "8", concurrency: "1" }],
    ]);
  });

  test.each([
    ["matrix:\n  memroy: [1 GB]", /line 2: matrix.memroy: unknown setting/],
    ["matrix:\n  Prefetch-Width: [2, lots]", /"lots" is not a value of prefetch_width/],
    ["matrix:\n  family: [poetry]", /no family "poetry"/],
    ["matrix:\n  wire: []", /the list is empty/],
    ["arms:\n  a: {url: 'http://me:secret@127.0.0.1'}", /^(?!.*secret).*password/],
    [`matrix: {readers: [${counting(64)}], capacity: [${counting(9)}]}`, /576 arms, over the limit of 512/],
    [`repeats: 1000\nmatrix: {readers: [1, 2, 3, 4]}`, /24000 runs, over the limit of 20000/],
  ])("is refused before anything runs: %j", async (text, message) => {
    await expect(bench(text)).rejects.toMatchObject({ exitCode: 2, message: expect.stringMatching(message) });
  });
});

describe("a gate file", () => {
  test("reads limits with their units", async () => {
    const { gates } = await suite(`gates:
      - Greedy
      - { check: link, bandwidth: 800 Mbit/s, round_trip_ms: 1.5 ms }
      - { check: link, bandwidth: 100MB/s }
      - { metric: peak_rss_bytes, max: 2 GiB }
      - { metric: hit_rate, min: 90% }`);
    expect(gates).toMatchObject([
      { name: "greedy" },
      { bandwidth: 1e8, round_trip_ms: 1.5 },
      { bandwidth: 1e8 },
      { max: 2 ** 31 },
      { min: 0.9 },
    ]);
  });

  test.each([
    ["gates:\n  - greedy\n  - {metric: gen_tsp, min: 1}", /line 3: gates\[1\].metric: unknown value "gen_tsp"/],
    ["gates: [numercal]", /unknown value "numercal"/],
    ["gates: [{metric: gen_tps}]", /has no limit/],
    ["gates: [{metric: hit_rate, min: 90}]", /over 100%/],
    ["gates: [{min: 1}]", /metric: missing/],
    ["gates: [{check: cache, bandwidth: 1 MB}]", /bandwidth: unknown key/],
    ["gates: [{metric: gen_tps, arm: big, min: 1}]", /no arm "big"/],
    ["gates: [{metric: gen_tps, relative_to: baseline, min: 1}]", /none is named/],
    ["gates: []", /the list is empty/],
  ])("is refused before anything runs: %j", async (text, message) => {
    await expect(suite(text)).rejects.toMatchObject({ exitCode: 2, message: expect.stringMatching(message) });
  });
});
