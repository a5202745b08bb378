import { readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { parseVariant } from "../../cli/variant-argument.js";
import { titanHome } from "../../core/paths.js";
import { klDivergence } from "../../lab/common/kl-divergence.js";
import { reportSections } from "../../lab/quality/report.js";
import { titan } from "../support/cli.js";
import { generatedModel } from "../support/generated-models.js";
import { logitsOf, tokenize } from "../support/logits.js";
import { scratchDir } from "../support/scratch.js";

const TEXT = "The river rose in the night, and by morning the road was under water. Nobody was surprised.";
const folder = scratchDir();
const [corpus, tasks, small] = ["river.txt", "tasks.jsonl", "small.gguf"].map((name) => join(folder, name));
const FLAGS = ["--corpus", corpus, "--ctx", 64, "--threads", 1, "--backend", "cpu"];
let model: string;
let first: object;

async function quality(...args) {
  const { code, stdout, stderr } = await titan(["quality", ...args, ...FLAGS, "--json"]);
  expect(code, stderr).toBe(0);
  return JSON.parse(stdout);
}

beforeAll(async () => {
  model = await generatedModel("qwen3moe");
  writeFileSync(corpus, TEXT);
  writeFileSync(tasks, '{"question": "Two and two?", "answer": 4}\n{"question": "Yes?", "answer": "yes"}\n');
  expect((await titan(["quantize", model, "--set", "experts=q4_0", "-o", small])).code).toBe(0);
  first = await quality(model, model, small, "--tasks", tasks, "--answer-tokens", 4, "--max-kl", 10);
});

test("a model against itself has KL 0 and agreement 1", () => {
  const same = { kl_mean: 0, kl_p99: 0, top1_agreement: 1, nll_change: 0, nll_change_se: 0, perplexity_change: 0 };
  expect(first.results[0]).toMatchObject({
    ...same,
    corpora: [{ name: "river", ...same }],
    tasks: { count: 2, agreement: 1 },
  });
});

test("a variant's figures are those of the plain formulas on the window's second half", async () => {
  const tokens = (await tokenize(model, TEXT)).slice(0, 64);
  const [p, q] = await Promise.all(
    [model, small].map((path) => logitsOf(path, tokens.slice(0, 63), { threads: 1, maxOutputs: 32 })),
  );
  const row = (logits, at) => logits.subarray(320 * at, 320 * (at + 1));
  const nll = (logits, at) =>
    Math.log(row(logits, at).reduce((sum, x) => sum + Math.exp(x), 0)) - row(logits, at)[tokens[at + 1]];
  const top = (logits, at) => row(logits, at).indexOf(Math.max(...row(logits, at)));
  const mean = (of) => Array.from({ length: 31 }, (_, at) => of(32 + at)).reduce((a, b) => a + b) / 31;
  const result = first.results[1];
  expect(result.tokens).toBe(31);
  expect(result.kl_mean).toBeGreaterThan(1e-4);
  expect(result.kl_mean / mean((at) => klDivergence(row(p, at), row(q, at)))).toBeCloseTo(1, 2);
  expect(Math.log(result.perplexity)).toBeCloseTo(
    mean((at) => nll(q, at)),
    3,
  );
  expect(result.nll_change).toBeCloseTo(
    mean((at) => nll(q, at) - nll(p, at)),
    3,
  );
  expect(result.top1_agreement).toBeCloseTo(
    mean((at) => Number(top(p, at) === top(q, at))),
    6,
  );
});

test("the pick is the cheapest variant within the thresholds", () => {
  const [whole, smaller] = first.results;
  // 4 layers x 4 experts x 3 matrices of 128 x 64 weights, at 34 against 18 bytes for 32 weights.
  expect(whole.bytes_per_token - smaller.bytes_per_token).toBe((4 * 4 * 3 * 128 * 64 * 16) / 32);
  expect(smaller.time_floor_ms).toBeLessThan(whole.time_floor_ms);
  expect([first.pick, whole.pick, smaller.pick]).toEqual(["small.gguf", false, true]);
  expect(reportSections(first).map(({ title }) => title)).toEqual([
    expect.stringMatching(/^river: 31 tokens/),
    expect.stringMatching(/^Tasks/),
    "Cost",
  ]);
  expect(() => reportSections({ kind: "quality", version: 1 })).toThrow("incomplete");
});

test("the stored reference serves any placement, and a damaged one is replaced", async () => {
  const [stored] = readdirSync(titanHome("references")).map((name) => titanHome("references", name));
  const before = statSync(stored).mtimeMs;
  const { reference, results, pick, verdict } = await quality(model, "memory=30%", small, "--max-ppl-increase=-90%");
  expect([first.reference.stored, reference.stored, statSync(stored).mtimeMs]).toEqual([false, true, before]);
  expect(results[0]).toMatchObject({ name: "memory=30%", kl_mean: 0 });
  expect(results[0].disk_bytes_per_token).toBeGreaterThan(0);
  expect([pick, verdict]).toEqual([null, expect.stringContaining("The nearest is")]);

  const bytes = readFileSync(stored);
  bytes[bytes.length - 9] ^= 1;
  writeFileSync(stored, bytes);
  expect(await titan(["quality", model, model, ...FLAGS])).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("was damaged"),
  });
  const remade = await quality(model, "local-workers=0", "--local-workers", 1, "--memory", "30%");
  expect([remade.reference.stored, remade.results[0].kl_mean]).toEqual([false, 0]);
});

test("a routing bias is measured while decoding, and marked lossy; at 0 it changes nothing", async () => {
  const { decode, results } = await quality(model, "route-bias=0", "route-bias=0.5", "--memory", "40%");
  expect([decode, ...results]).toMatchObject([true, { lossy: false, kl_mean: 0 }, { lossy: true, route_bias: 0.5 }]);
  expect(results[1].kl_mean).toBeGreaterThan(0);
  for (const { time_floor_ms, decode_tps } of results) expect(time_floor_ms * decode_tps).toBeLessThan(1000.001);
  expect(results[1].misses_per_token).toBeLessThan(results[0].misses_per_token);
});

test("other vocabularies, empty corpora and unknown settings are refused by name", async () => {
  const other = await generatedModel("qwen3moe", { vocabulary: 352 });
  writeFileSync(join(folder, "nothing.txt"), "");
  const cases = [
    [[other], `${other} has a different vocabulary from ${model}: 352 tokens, not 320`],
    [[model, "--corpus", join(folder, "nothing.txt")], "nothing.txt is empty"],
    [["memroy=25%"], 'Did you mean "memory"?'],
  ];
  for (const [args, message] of cases) {
    expect(await titan(["quality", model, ...args])).toMatchObject({
      code: 2,
      stdout: "",
      stderr: expect.stringContaining(message),
    });
  }
});

test.each([
  ["a,b.gguf", "a,b.gguf", {}],
  ["runs/lr=3/m.gguf", "runs/lr=3/m.gguf", {}],
  ["org/repo:q4_0,nodes=a,b,Wire=fast,stock", "org/repo:q4_0", { nodes: "a,b", wire: "fast", stock: true }],
  ["bias=0.5, memory=8 GB", undefined, { "route-bias": "0.5", memory: "8 GB" }],
])("the variant %s", (text, model, settings) => {
  expect(parseVariant(text)).toEqual({ model, settings });
});
