import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, describe, expect, test } from "vitest";
import { reportSections } from "../../lab/traces/report.js";
import { titan } from "../support/cli.js";
import { generatedModel } from "../support/generated-models.js";
import { scratchDir } from "../support/scratch.js";
import { withNumpy } from "./numpy.js";
import { saved, skewedTrace } from "./synthetic.js";

const WORKLOAD = `families:
  code: { fit: ["let a = 1", "while (true)"], heldout: ["return b"] }
  "<b>prose</b>": { fit: ["Once upon a time"], heldout: ["It was a dark night"] }
`;

const folder = scratchDir();
const traces = join(folder, "my traces");
let model;

async function json(...args) {
  const { code, stdout, stderr } = await titan([...args, "--json"]);
  expect(code, stderr).toBe(0);
  return JSON.parse(stdout);
}

beforeAll(async () => {
  model = await generatedModel("qwen3moe");
  const workload = join(folder, "workload.yaml");
  writeFileSync(workload, WORKLOAD);
  await json("trace", "collect", model, "--workload", workload, "-n", 20, "--temp", 1, "--threads", 1, "-o", traces);
});

describe.concurrent("the commands", () => {
  test("collect writes an index, and files that numpy opens", (context) => {
    const index = JSON.parse(readFileSync(join(traces, "index.json"), "utf8"));
    expect(index).toMatchObject({ L: 4, E: 16, K: 4 });
    expect(index.prompts).toHaveLength(5);
    expect(index.prompts[0]).toEqual({ name: "code-fit-1", family: "code", split: "fit" });
    const { shapes, phase } = withNumpy(context, "describe", join(traces, "code-fit-1.npz"));
    const tokens = phase.length;
    expect(shapes).toMatchObject({ topk: [tokens, 4, 4], probs: [tokens, 4, 16], lookahead: [tokens, 4, 8] });
    expect(phase.join("")).toMatch(/^0+1{19}$/);
  });

  test("stats has a row for each layer and family", async () => {
    const { stdout } = await titan(["trace", "stats", traces, "--phase", "decode"]);
    expect(stdout).toMatch(/^95 tokens in 5 prompts.*layer +skew.*reuse +drift.*\n3 .*\nmean .*\ncode +57 /s);
  });

  test("fit writes a predictor that run and simulate load", async () => {
    const file = join(folder, "predictor.npz");
    const fit = await json("trace", "fit", traces, "-o", file);
    expect(fit.results.map(({ predictor }) => predictor)).toContain("lookahead");
    const prefetch = ["--predictor", file, "--prefetch-width", 4, "--capacity", 8];
    const run = await json("run", model, "-p", "hi", "-n", 8, "--threads", 1, ...prefetch);
    expect(run.predictor_recall).toBeGreaterThan(0);
    const { results } = await json("simulate", traces, "--split", "held-out", ...prefetch);
    expect(results[0].late_hit_rate).toBeGreaterThan(0);
  });

  test("simulate sweeps every combination, as a table, JSON and a report", async () => {
    const [result, page] = ["sweep.json", "sweep.html"].map((name) => join(folder, name));
    const axes = ["--capacity", "4, 8", "--policy", "LRU,belady", "--predictor", "none,oracle", "--width", "2,4"];
    const { stdout } = await titan(["simulate", traces, ...axes, "-o", result, "-o", page]);
    expect(stdout).toMatch(/cache +policy +predictor +width +family +hits.*tok\/s\n4 slots +lru +none +0 +\(all\)/);
    const simulation = JSON.parse(readFileSync(result, "utf8"));
    expect(simulation.results).toHaveLength(2 * 2 * 3);
    expect(simulation.results[0].families.map(({ family }) => family)).toEqual(["code", "<b>prose</b>"]);
    expect(readFileSync(page, "utf8")).toMatch(/<svg.*&lt;b&gt;prose/s);
    expect(() => reportSections({ ...simulation, results: [{}] })).toThrow(/not a result of titan simulate/);
  });

  test("bad input is refused by name, with exit code 2", async () => {
    const other = await saved(skewedTrace({ layers: 3, experts: 8, k: 2 }));
    for (const [args, message] of [
      [["simulate", other, "--model", model], /index.json: it is of another model's shape: 3 layers/],
      [["simulate", other, "--predictor", "probe"], /probe needs the router's probs, and prompt p0 has none/],
      [["simulate", other, "-o", join(other, "index.json")], /index.json is named twice, and would be overwritten/],
      [["trace", "collect", model, "-o", traces], /already holds traces/],
      [["trace", "fit", other, "-o", join(other, "p0.npz")], /p0.npz exists, and is not a predictor/],
    ]) {
      expect(await titan(args)).toMatchObject({ code: 2, stderr: expect.stringMatching(message) });
    }
  });
});
