import { readFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { expect, test } from "vitest";
import { fitAndJudge } from "../../lab/traces/fit.js";
import { parsePredictor } from "../../lab/traces/predictors.js";
import { readPredictorFile, writePredictorFile } from "../../models/routing/predictor-file.js";
import { seededRandom } from "../support/generated/random.js";
import { scratchDir } from "../support/scratch.js";
import { promptOf, traceOf } from "./synthetic.js";

const SHAPE = { layers: 5, experts: 12, k: 2 };

/** `best(token, layer)` is the router's first choice, and the experts after it follow in order. */
function ranked(tokens, best, rest) {
  const probs = Float32Array.from({ length: tokens * 60 }, (_, at) => {
    const rank = (12 + (at % 12) - best(Math.floor(at / 60), Math.floor(at / 12) % 5)) % 12;
    return 0.5 ** (rank + 1);
  });
  return promptOf(SHAPE, tokens, (token, layer) => [0, 1].map((rank) => (best(token, layer) + rank) % 12), {
    probs,
    ...rest,
  });
}

/** Each token starts anywhere, and moves five experts on in each layer. */
function chain(seed, rest) {
  const random = seededRandom("chain", seed);
  const starts = Array.from({ length: 120 }, () => random.below(12));
  return ranked(120, (token, layer) => (starts[token] + 5 * layer) % 12, rest);
}

const recalls = ({ results }, at) =>
  Object.fromEntries(results.map(({ predictor, scores }) => [predictor, scores[at].recall]));

test("fitted predictors learn a rule between layers, at every depth, and history cannot", async () => {
  const prompts = [
    chain(1, { split: "fit" }),
    chain(2, { split: "heldout", family: "a" }),
    chain(3, { split: "heldout" }),
  ];
  const { report } = await fitAndJudge(traceOf(SHAPE, prompts), { widths: [1, 2, 4] });
  expect(report).toMatchObject({ predictor: "probe", fit_tokens: 120, heldout_tokens: 240 });
  const atK = recalls(report, 1);
  expect(atK).toMatchObject({ probe: 1, transition: 1, "transition:2": 1, "transition:3": 1, "transition:4": 1 });
  expect(atK["previous-token"]).toBeLessThan(0.25);
  const [probe] = report.results;
  expect(probe.scores).toEqual([
    { m: 1, recall: 0.5, precision: 1 },
    { m: 2, recall: 1, precision: 1 },
    { m: 4, recall: 1, precision: 0.5 },
  ]);
  expect(probe.families.map(({ family }) => family)).toEqual(["a", "all"]);
  expect(report.results.find(({ predictor }) => predictor === "transition:3").layers.map(({ layer }) => layer)).toEqual(
    [3, 4],
  );
});

test.each([
  [0, 0.99, 0],
  [2, 0, 0.99],
])("where each token moves %i ranks on, previous token recalls %f and previous rank %f", async (step, token, rank) => {
  const prompts = ["fit", "heldout"].map((split) => ranked(100, (at) => (at * step) % 12, { split }));
  const { report } = await fitAndJudge(traceOf(SHAPE, prompts), { widths: [2] });
  expect(recalls(report, 0)).toMatchObject({ "previous-token": token, "previous-rank": rank });
});

test("a change to the held-out split does not change a fitted predictor's file", async () => {
  const file = join(scratchDir(), "predictor.npz");
  const bytesOf = async (prompts, choice) => {
    await writePredictorFile(file, (await fitAndJudge(traceOf(SHAPE, prompts), { choice })).fitted);
    return readFileSync(file).toString("base64");
  };
  const choices = fc.constantFrom(undefined, { kind: "transition", depth: 2 }, { kind: "probe", depth: 3 });
  const property = fc.asyncProperty(fc.nat(), choices, async (seed, choice) => {
    const [fit, one, other] = [0, 1, 2].map((at) => chain(seed + at, { split: at ? "heldout" : "fit" }));
    const first = await bytesOf([fit, one], choice);
    expect(await bytesOf([{ ...other, probs: undefined }, fit, other], choice)).toBe(first);
    expect(await bytesOf([fit, { ...one, split: "fit" }, other], choice)).not.toBe(first);
  });
  await fc.assert(property, { seed: 7, numRuns: 6 });
});

test("a predictor's file is refused for a model of another shape", async () => {
  const file = join(scratchDir(), "predictor.npz");
  const { fitted } = await fitAndJudge(traceOf(SHAPE, [chain(1)]), {});
  await writePredictorFile(file, fitted);
  expect(await readPredictorFile(file, "tiny", SHAPE)).toEqual(fitted);
  await expect(readPredictorFile(file, "tiny", { ...SHAPE, experts: 16 })).rejects.toThrow(
    /predictor.npz: it is of another model's shape: 5 layers of 12 experts.* tiny has 5 layers of 16/,
  );
});

test("names are read in any case, and only some take a depth", () => {
  expect(["Previous_Token", "transition:4", "a/b.npz"].map(parsePredictor)).toEqual([
    { kind: "previous-token", depth: 1 },
    { kind: "transition", depth: 4 },
    { file: "a/b.npz" },
  ]);
  for (const text of ["transition:5", "lookahead:2", "orcale"])
    expect(() => parsePredictor(text)).toThrow(/no predictor/);
});
