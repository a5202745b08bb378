import { readFileSync } from "node:fs";
import { join } from "node:path";
import { unzipSync, zipSync } from "fflate";
import { describe, expect, test } from "vitest";
import { TitanError } from "../../core/errors.js";
import { readReference, storedShape, writeReference } from "../../lab/quality/reference-file.js";
import { scoredPart } from "../../lab/quality/windows.js";
import { buildReport } from "../../lab/report/build-report.js";
import { renderHtml } from "../../lab/report/html.js";
import { renderMarkdown } from "../../lab/report/markdown.js";
import { readTraces } from "../../lab/traces/read-traces.js";
import { toNative } from "../../lab/traces/trace.js";
import { readPredictorFile, writePredictorFile } from "../../models/routing/predictor-file.js";
import { jsonLines, repeatsAt } from "../bench/helpers.js";
import { scratchDir } from "../support/scratch.js";
import { saved, skewedTrace } from "../traces/synthetic.js";
import { fuzzFile, newFile } from "./files.js";
import { FUZZ_TIMEOUT_MS } from "./fuzz.js";
import { mutateBytes, mutateJson, mutateJsonLines, mutateText, pick } from "./mutate.js";

const SHAPE = { layers: 2, experts: 8, k: 2 };
const TYPES = ["<U3", "|S2", ">i4", "<f2", "<f16", "<u8", "|b1", "|O", "<f8", "<U999"];

function mutateNpy(random, array) {
  if (random.below(4) === 0) return mutateBytes(random, array);
  const end = 10 + array.readUInt16LE(8);
  const header = array.toString("latin1", 10, end);
  const type = pick(random, TYPES);
  const [text, change] = random.below(4)
    ? mutateText(random, random.below(2) ? header : header.replace("False", "True"))
    : [header.replace(/[<|]\w+/, type), `type ${type}`];
  const length = Buffer.from(Uint16Array.of(text.length).buffer);
  return [Buffer.concat([array.subarray(0, 8), length, Buffer.from(text, "latin1"), array.subarray(end)]), change];
}

/** Changes one array, or else the archive around them. */
function mutateNpz(random, file) {
  const [members, level] = [unzipSync(file), pick(random, [0, 6])];
  const zip = (content) => zipSync(content, { level, mtime: new Date(2000, 0) });
  if (random.below(3) === 0) return mutateBytes(random, zip(members));
  const name = pick(random, Object.keys(members));
  const [array, change] = mutateNpy(random, Buffer.from(members[name]));
  return [zip({ ...members, [name]: array }), `${name}: ${change}`];
}

/** The simulator takes these on trust. */
async function readSoundTrace(path) {
  const { layers, experts, k, prompts } = toNative(await readTraces([path], { probs: true, guesses: true }));
  expect([layers, experts, k].every((size) => Number.isInteger(size) && size >= 1)).toBe(true);
  for (const { topk, flags } of prompts) {
    expect(topk.length).toBe(flags.length * layers * k);
    expect(topk.filter((id) => id >= experts && id !== 0xffff)).toHaveLength(0);
  }
}

async function traceFolder() {
  const trace = skewedTrace({ ...SHAPE, tokens: 5, prefill: 2 });
  for (const prompt of trace.prompts) Object.assign(prompt, { guesses: prompt.topk, probs: new Float32Array(80) });
  return saved({ ...trace, model: { name: "m", width: 8 }, sizes: Array(2).fill({ bytes: 64, sizeClass: 0 }) });
}

describe("a damaged file of measurements is read or refused", { timeout: FUZZ_TIMEOUT_MS }, () => {
  test("a trace's arrays, with an index and without", async () => {
    const folder = await traceFolder();
    await fuzzFile(100, join(folder, "p0.npz"), mutateNpz, () => readSoundTrace(folder), null);
    const lone = join(await traceFolder(), "p0.npz");
    await fuzzFile(100, newFile("lone.npz", readFileSync(lone)), mutateNpz, readSoundTrace, null);
  });

  test("a trace's index", async () => {
    await fuzzFile(100, join(await traceFolder(), "index.json"), mutateJson, readSoundTrace);
  });

  test("a trace in CSV", async () => {
    const rows = [0, 1, 2].flatMap((step) =>
      ["0,1", "0,2", "1,7", "1,0"].map((row) => `1,${step >> 1},${step},${row}\n`),
    );
    const text = `# n_expert=8 n_expert_used=2\n# layer=0 expert_bytes=64\nturn,phase,step,layer,expert\n${rows.join("")}`;
    await fuzzFile(150, newFile("trace.csv", text), mutateText, readSoundTrace);
  });

  test("a trace in JSON Lines", async () => {
    const meta = { prompt: "code", steps: 2, layers: 2, top_k: 2, n_experts: 8 };
    const text = jsonLines([
      { meta },
      {
        layers: [
          [0, 1],
          [2, 7],
        ],
      },
      { routed: { 0: [3, 1], 1: [2, 5] } },
    ]);
    await fuzzFile(150, newFile("trace.jsonl", text), mutateJsonLines, readSoundTrace);
  });

  test("a predictor", async () => {
    const path = join(scratchDir(), "predictor.npz");
    await writePredictorFile(path, { kind: "probe", depth: 1, shape: SHAPE, weights: new Float32Array(72) });
    await fuzzFile(100, path, mutateNpz, () => readPredictorFile(path, "the model", SHAPE), null);
  });

  test("a reference, whose damage never passes", async () => {
    const [path, shape] = [join(scratchDir(), "reference"), { windows: 2, windowTokens: 8, vocabularySize: 5 }];
    const distributions = Array(scoredPart(8).count).fill({ codes: Uint16Array.of(1, 2, 3, 4, 5), top: 1, nll: 0.5 });
    await writeReference(path, shape, Array(2).fill({ tokens: [1, 2, 3, 4, 0, 1, 2, 3], distributions }));
    const read = async () => {
      const stored = await storedShape(path);
      if (!stored) throw new TitanError("not_found", "it would be computed again");
      for await (const window of readReference(path, stored)) {
        for await (const distribution of window.distributions) expect(distribution).toEqual(distributions[0]);
      }
    };
    await fuzzFile(100, path, mutateBytes, read, null);
  });

  test("results, as far as their report", async () => {
    const records = [...repeatsAt([20, 21]), ...repeatsAt([9], { arm: "other", settings: { memory: "25%" } })];
    const mutate = (random, text) => (random.below(20) ? mutateJsonLines(random, text) : mutateText(random, "{}\n"));
    await fuzzFile(150, newFile("results.jsonl", jsonLines(records)), mutate, async (path) => {
      const { report } = await buildReport([path]);
      return [renderHtml(report), renderMarkdown(report)];
    });
  });
});
