import { copyFileSync, mkdirSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { runRecord } from "../../coordinator/scheduling/run-record.js";
import { draftHeadFor } from "../../models/hub/gguf-variants.js";
import { titan } from "../support/cli.js";
import { innerHead, withMtpLayer } from "../support/generated/draft-heads.js";
import { scratchDir } from "../support/scratch.js";
import { useWorkers } from "../support/sharding.js";
import { answer, plainly, promptOf, steadyModel, withSpeculation } from "./helpers.js";

const workers = useWorkers(2);
const PROMPT = promptOf(1, 300);
const plain = await steadyModel("qwen3moe", { layers: 4 });
const hybrid = await steadyModel("qwen35moe", { layers: 4 });
const fromFile = (file) => ({ speculate: { file } });
const HEADS = {
  "a hybrid's own MTP layer": [await withMtpLayer(hybrid), { speculate: "mtp" }],
  "an MTP file": [hybrid, fromFile(await withMtpLayer(hybrid, { apart: true }))],
  EAGLE3: [plain, fromFile(await innerHead(plain, "eagle3", [0, 1, 3]))],
  "EAGLE3 on a hybrid's last rows": [hybrid, fromFile(await innerHead(hybrid, "eagle3", [1, 2, 4]))],
  DFlash: [plain, fromFile(await innerHead(plain, "dflash", [1, 2, 3]))],
};

/** The head's guesses at some places of the prompt, when it is read in steps that end at `ends`. */
async function guessesAt(model, places, ends = places) {
  const guesses = [];
  await model.sequences.rollback(0, 0);
  for (const [at, end] of ends.entries()) {
    const position = ends[at - 1] ?? 0;
    await model.step([{ sequence: 0, position, tokens: PROMPT.slice(position, end), outputs: 1, sample: false }]);
    const [guessed] = await model.engine.draft([{ sequence: 0, position: end, last: PROMPT[end], depth: 3 }]);
    if (places.includes(end)) guesses.push(guessed);
  }
  return guesses;
}

describe.each(Object.entries(HEADS))("%s", (_, [path, options]) => {
  const places = [5, 20, 21, 290];

  test("guesses alike on every placement, however often it is asked, and changes no answer", async () => {
    let expected;
    for (const placement of ["local", "striped", "stages"]) {
      const cluster = placement === "local" ? {} : { placement, connected: workers() };
      await withSpeculation(path, { ...options, ...cluster }, async (model) => {
        expected ??= await guessesAt(model, places);
        expect(expected.map(({ length }) => length)).toEqual([3, 3, 3, 3]);
        expect(new Set(expected.map(String)).size).toBeGreaterThan(2);
        expect(await guessesAt(model, places, [1, 2, 5, 9, 20, 21, 22, 100, 290])).toEqual(expected);

        const guessed = await answer(model, PROMPT.slice(0, 20));
        expect(guessed.tokens).toEqual((await plainly(model, () => answer(model, PROMPT.slice(0, 20)))).tokens);
        expect(guessed.decode.drafted).toBeGreaterThan(guessed.decode.accepted);
        expect((await runRecord(model, guessed)).speculate).toBe("mtp");
      });
    }
  });
});

test("a head for another model is refused, and `mtp` needs one", async () => {
  const load = (path, options) => withSpeculation(path, options, () => {});
  const wide = await steadyModel("qwen3moe", { width: 256 });
  await expect(load(plain, fromFile(await innerHead(wide, "dflash", [1])))).rejects.toThrow("a model of another size");
  await expect(load(plain, fromFile(await innerHead(plain, "dflash", [9])))).rejects.toThrow("a model of another size");
  await expect(load(plain, HEADS["an MTP file"][1])).rejects.toThrow("is the head of another model");
  await expect(load(await steadyModel("olmoe"), HEADS.DFlash[1])).rejects.toThrow("this olmoe model cannot give");
  await expect(load(plain, { speculate: "mtp" })).rejects.toThrow("has no MTP layer");
});

test("`titan run` takes the head that lies beside the model, and goes on without one that is damaged", async () => {
  const folder = join(scratchDir(), "mes modèles");
  const [model, head] = [join(folder, "Q8_0", "Toy-Q8_0.gguf"), join(folder, "MTP", "Toy-F32-MTP.gguf")];
  for (const name of ["Q8_0", "MTP"]) mkdirSync(join(folder, name), { recursive: true });
  copyFileSync(hybrid, model);
  const run = async (file) => {
    copyFileSync(file, head);
    const { stdout, stderr } = await titan(["run", model, "-p", "Hi", "-n", 4, "--backend", "cpu", "--json"]);
    return [JSON.parse(stdout).speculate, /warn: the draft model/.test(stderr)];
  };
  expect(await run(HEADS["an MTP file"][1].speculate.file)).toEqual(["mtp", false]);
  expect(await run("package.json")).toEqual(["ngram", true]);
});

test.each([
  ["Toy-Q4_0.gguf", ["dflash-Toy-Q4_0.gguf", "mtp-Toy-Q8_0.gguf", "mtp-Toy-Q4_0.gguf"], "mtp-Toy-Q4_0.gguf"],
  [
    "UD-IQ3_S/Toy-UD-IQ3_S-00001-of-00002.gguf",
    ["MTP/Toy-Q8_0-MTP.gguf", "MTP/Toy-BF16.gguf"],
    "MTP/Toy-Q8_0-MTP.gguf",
  ],
  ["Toy-2-Q4_0.gguf", ["mtp-Toy-Q4_0.gguf", "eagle3.gguf"], "eagle3.gguf"],
  ["Toy-Q4_0.gguf", ["mtp-Other-Q4_0.gguf", "mmproj-Toy.gguf"], undefined],
])("the head of %s among %j is %s", (model, paths, head) => {
  const files = paths.map((path, at) => ({ path, bytes: 100 + at }));
  expect(draftHeadFor(model, files)?.path).toBe(head);
});
