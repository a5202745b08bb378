import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { packageRoot } from "../../core/paths.js";
import { MiB } from "../../core/units.js";
import { readTraces } from "../../lab/traces/read-traces.js";
import { select } from "../../lab/traces/select.js";
import { simulate } from "../../lab/traces/simulate.js";
import { traceStats } from "../../lab/traces/stats.js";
import { scratchDir } from "../support/scratch.js";
import { withNumpy } from "./numpy.js";
import { promptOf, saved, skewedTrace, traceOf } from "./synthetic.js";

const refusal = (...paths) => readTraces(paths, { probs: true }).catch((error) => `${error.code} ${error.message}`);

function written(name, content) {
  const path = join(scratchDir(), name);
  writeFileSync(path, content);
  return path;
}

describe("files that numpy made", () => {
  test("read alike in every width, order and coding of the phase", async (context) => {
    const folder = scratchDir();
    withNumpy(context, "make", folder);
    const trace = await readTraces([folder], { probs: true });
    const { topk } = promptOf(trace, 6, (token, layer) => [0, 5].map((rank) => (token + 2 * layer + rank) % 8));
    expect(trace.prompts.map(({ split }) => split)).toEqual([...Array(6).fill("fit"), "heldout"]);
    for (const prompt of trace.prompts) {
      expect(prompt.topk, prompt.name).toEqual(topk);
      if (prompt.name === "bare") continue;
      expect(prompt.probs, prompt.name).toEqual(Float32Array.from({ length: 144 }, (_, at) => at / 256));
      const alone = await readTraces([join(folder, `${prompt.name}.npz`)]);
      expect(select(alone, { phase: "decode" }).prompts[0].topk, prompt.name).toEqual(topk.subarray(12));
    }
    for (const [name, id] of [
      ["high", 8],
      ["negative", -1],
      ["huge", 2 ** 32 + 1],
    ]) {
      expect(await refusal(join(folder, `${name}.npz`))).toContain(
        `${name}.npz: topk[4, 2, 1] (token 4, layer 2): expert ${id} is out of range: ids run from 0 to 7`,
      );
    }
    expect(await refusal(join(folder, "short.npz"))).toMatch(
      /short.npz: phase has the shape \[5\], where topk calls for \[6\]/,
    );
  });
});

describe("a folder of traces", () => {
  const trace = skewedTrace({ layers: 3, experts: 8, k: 2, prefill: 5 });

  test("is read as it was written", async () => {
    expect((await readTraces([await saved(trace)])).prompts).toEqual(trace.prompts);
  });

  test("is refused if a file is cut off anywhere", async () => {
    const folder = await saved(trace);
    for (const name of ["p1.npz", "index.json"]) {
      const whole = readFileSync(join(folder, name));
      for (let length = 0; length < whole.length - 2; length += 37) {
        writeFileSync(join(folder, name), whole.subarray(0, length));
        expect(await refusal(folder)).toMatch(new RegExp(`^invalid_input .*${name}.* cut off`));
      }
    }
  });

  test("is refused if a file or another folder is of another shape", async () => {
    const [folder, other] = [await saved(trace), await saved(skewedTrace({ layers: 4, experts: 8, k: 2 }))];
    expect(await refusal(folder, other)).toMatch(
      /index.json: it is of another model's shape: 4 layers .* has 3 layers/,
    );
    writeFileSync(join(folder, "p1.npz"), readFileSync(join(other, "p1.npz")));
    expect(await refusal(folder)).toMatch(/p1.npz: it is of another model's shape: 4 layers .* its index.json has 3/);
  });

  test.each([
    ['{"L": 3, "E": 8, "prompts": []}', /index.json: K: /],
    ['{"L": 1000, "E": 1000, "K": 2, "prompts": []}', /over the limit of 262144 in all/],
    ['{"L": 3, "E": 8, "K": 2, "prompts": []}', /index.json: it has no tokens/],
    ['{"L": 3, "E": 8, "K": 2, "prompts": [{"name": "gone"}]}', /^not_found .*gone.npz does not exist/],
    ['{"L": 3, "E": 8, "K": 2, "prompts": [{"name": "../p"}]}', /prompts\[0\].name leads out of the folder/],
    ['{"format": "titan-traces", "version": 2, "L": 3, "E": 8, "K": 2, "prompts": []}', /version: .* reads version 1/],
  ])("is refused with the index %s", async (index, message) => {
    expect(await refusal(written("index.json", index))).toMatch(message);
  });
});

describe("text formats", () => {
  const LISTED = '{"tok": 0, "layers": [[0, 1], [2, 3]]}\n{"tok": 1, "layers": [[1, 2], [0, 3]]}\n';
  const META = '{"meta": {"prompt": "code", "steps": 2, "layers": 2, "top_k": 2, "n_experts": 4}}\n';
  const KEYED = `${META}{"step": 0, "routed": {"10": [2, 3], "9": [0, 1]}}\n{"step": 1, "routed": {"9": [1, 2], "10": [0, 3]}}\n`;
  const ROWS = [0, 1, 2, 3, 1, 2, 0, 3].map(
    (expert, at) => `0,1,${at >> 2},${(at >> 1) & 1},${at & 1},${expert},0.5\n`,
  );
  const CSV = `# n_layer=2 n_expert=4 n_expert_used=2\nturn,phase,step,layer,slot,expert,weight\n${ROWS.join("")}`;

  test.each([LISTED, KEYED, CSV])("are read however they were saved: %#", async (text) => {
    const windows = `\uFEFF${text.replaceAll("\n", "\r\n")}\r\n`;
    for (const content of [text, text.trimEnd(), windows, Buffer.from(windows, "utf16le")]) {
      const trace = await readTraces([written("trace é.txt", content)]);
      expect(trace).toMatchObject({ layers: 2, experts: 4, k: 2 });
      expect([...trace.prompts[0].topk]).toEqual([0, 1, 2, 3, 1, 2, 0, 3]);
    }
  });

  test.each([
    [LISTED.slice(0, -9), ":2: the line is cut off"],
    [LISTED.replace("[0, 3]", "[0]"), ":2: layer 1 has 1 experts, where the trace has 2"],
    [LISTED.replace(", [0, 3]", ""), ":2: the token has 1 layers, where the trace has 2"],
    [KEYED.replace("[0, 3]", "[0, 4]"), ":3: layer 1: expert 4 is out of range"],
    [KEYED.replace(/.*\n$/, ""), ":2: it is cut off after 1 of its 2 tokens"],
    [CSV.slice(0, -8), ":10: the row is cut off"],
    [CSV.replace(/.*\n$/, ""), ":9: it is cut off or lacks rows: token 1 has 1 experts in layer 1"],
    [CSV.replace(",3,", ",4,"), ":6: expert 4 is out of range"],
    ["name,age\nAda,36\n", ':1: there is no column "phase"'],
    ["", ": it has no tokens"],
  ])("are refused with the line: %#", async (text, message) => {
    const path = written("trace.txt", text);
    expect(await refusal(path)).toContain(`invalid_input ${path}${message}`);
  });
});

test("skew, reuse and drift of a layer that never changes, one that cycles, and one that changes once", () => {
  const shape = { layers: 3, experts: 8, k: 1 };
  const prompt = promptOf(shape, 16, (token, layer) => [[0, token % 8, token >> 3][layer]]);
  const { layers } = traceStats(traceOf(shape, [prompt]));
  expect(layers[0]).toMatchObject({ skew: 1, entropy: 0, unused: 7 / 8, reuse: 1, drift: 0 });
  expect(layers[1]).toMatchObject({ skew: 0.25, entropy: expect.closeTo(1), unused: 0, reuse: 0, drift: 0 });
  expect(layers[2]).toMatchObject({ skew: 1, reuse: 14 / 15, drift: 1 });
});

describe("the public traces", () => {
  const read = (context, name) => {
    const path = join(process.env.TITAN_PUBLIC_TRACES ?? join(packageRoot, "..", "shared", "traces"), name);
    if (!existsSync(path)) context.skip("optional: the public routing traces are not here");
    return readTraces([path]);
  };

  test.for([
    ["qwen3-30b-a3b/qwen.route.csv", 4000, 0.749],
    ["gemma-4-26b-a4b/gemma.route.csv", 4000, 0.768],
    ["gpt-oss-120b/gptoss.route.csv", 3000, 0.324],
  ])("%s hits within a point of what its authors measured", async ([name, mebibytes, hitRate], context) => {
    const memory = [{ kind: "bytes", bytes: mebibytes * MiB }];
    const { results } = await simulate(await read(context, name), { memory, policy: ["lru"] });
    expect(Math.abs(results[0].hit_rate - hitRate)).toBeLessThan(0.01);
  });

  test.for([
    ["kimi-linear-48b-a3b/trace_kimi_300.jsonl", { L: 26, E: 256, K: 8 }, 0.336],
    ["gpt-oss-20b/gptoss_prose.jsonl", { L: 24, E: 32, K: 4 }, 0.504],
    ["granite-3.0-3b-a800m/granite_math.jsonl", { L: 32, E: 40, K: 8 }, 0.397],
    ["gpt-oss-120b/gptoss.route.csv", { L: 36, E: 128, K: 2 }, 0.179],
  ])("%s has its known shape and reuse", async ([name, shape, reuse], context) => {
    const stats = traceStats(select(await read(context, name), { phase: "decode" }));
    expect(stats).toMatchObject({ shape, reuse: expect.closeTo(reuse, 3) });
  });
});
