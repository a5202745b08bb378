import { spawnSync } from "node:child_process";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { deploy, gate, loadModel, plan, TitanError } from "../../library/index.js";
import { titan } from "../support/cli.js";
import { generatedModel } from "../support/generated-models.js";

const path = await generatedModel("qwen3moe");
const CPU = { backend: "cpu", threads: 1, wire: "exact" };
const CLUSTER = { ...CPU, localWorkers: 2, placement: "striped" };
const ASKED = { prompt: "Hello", raw: true, maxTokens: 12, temperature: 0 };

const flagsOf = (options) =>
  Object.entries(options).flatMap(([name, value]) => [`--${name.replace(/[A-Z]/, "-$&").toLowerCase()}`, value]);

async function printed(command, options, ...more) {
  const { code, stdout, stderr } = await titan([command, path, "--json", ...flagsOf(options), ...more]);
  expect(code, stderr).toBe(0);
  return JSON.parse(stdout);
}

function workerCount() {
  const { stdout } = spawnSync("ps", ["-A", "-ww", "-o", "ppid=,args="], { encoding: "utf8" });
  return stdout.match(new RegExp(`^ *${process.pid} .* worker --json`, "gm"))?.length ?? 0;
}

describe("a model on two local workers", () => {
  let model, answer;
  beforeAll(async () => {
    model = await loadModel(path, CLUSTER);
    answer = await model.generate(ASKED);
  });
  afterAll(() => model.close());

  test("answers as `titan run` does, piece by piece, and reuses a prompt", async () => {
    const { text, tokens } = await printed("run", CPU, "-p", "Hello", "--raw", "-n", 12, "--temp", 0);
    expect(answer).toMatchObject({ text, tokens, finish: "length", cachedTokens: 0 });
    const pieces = [];
    const again = await model.generate({ ...ASKED, onText: (piece) => pieces.push(piece) });
    expect([pieces.join(""), again.tokens, again.cachedTokens]).toEqual([text, tokens, answer.promptTokens - 1]);
    expect(pieces.length).toBeGreaterThan(1);
  });

  test("takes a prompt for a user's message, with more answers at once than it computes", async () => {
    const greedy = { maxTokens: 6, temperature: 0 };
    const { tokens, promptTokens } = await model.generate({ ...greedy, prompt: "Hello" });
    const messages = [{ role: "user", content: "Hello" }];
    const answers = await Promise.all(Array.from({ length: 6 }, () => model.generate({ ...greedy, messages })));
    expect(answers.map((one) => one.tokens)).toEqual(Array(6).fill(tokens));
    expect(promptTokens).toBeGreaterThan(answer.promptTokens);
  });

  test("a signal or a callback's error ends one answer, and no other", async () => {
    const [stop, reason] = [new AbortController(), new Error("enough")];
    const throwing = () => {
      throw reason;
    };
    const outcomes = await Promise.allSettled([
      model.generate({ ...ASKED, signal: stop.signal, onText: () => stop.abort(reason) }),
      model.generate({ ...ASKED, signal: AbortSignal.abort(reason) }),
      model.generate({ ...ASKED, onText: throwing }),
      model.generate(ASKED),
    ]);
    expect(outcomes.map((one) => one.reason ?? one.value.tokens)).toEqual([reason, reason, reason, answer.tokens]);
  });

  test.for([
    [undefined, /must be an object/],
    ["Hello", /must be an object/],
    [{}, /there is no prompt/],
    [{ prompt: 7 }, /"7" is not a value of prompt/],
    [{ prompt: "a", max_tokens: 4 }, /no option "max_tokens".*Did you mean "maxTokens"/],
    [{ prompt: "a", maxTokens: 0.5 }, /"0.5" is not a value of maxTokens/],
    [{ prompt: "a", temperature: Number.NaN }, /"NaN" is not a value of temperature/],
    [{ prompt: "a", signal: new AbortController() }, /Give an AbortSignal/],
    [{ messages: [{ role: "robot", content: "a" }] }, /not a value of messages.*role is "system"/],
    [{ prompt: "a", messages: [{ role: "user", content: "a" }] }, /messages cannot be combined with prompt/],
  ])("generate(%j) is refused", async ([options, said]) => {
    const error = await model.generate(options).catch((thrown) => thrown);
    expect([error.code, `${error.message} ${error.hint}`]).toEqual(["invalid_input", expect.stringMatching(said)]);
  });

  test("close() cancels an answer under way, ends the workers, and may be called again", async () => {
    expect(workerCount()).toBe(2);
    const cut = model.generate({ ...ASKED, maxTokens: 500, onText: () => void model.close() });
    await expect(cut).rejects.toMatchObject({ code: "cancelled" });
    await model.close();
    expect(workerCount()).toBe(0);
    await expect(model.generate(ASKED)).rejects.toThrow("the model is closed");
  });
});

test("a signal aborts a load, and leaves no worker", async () => {
  const stop = new AbortController();
  const loading = loadModel(path, { ...CLUSTER, signal: stop.signal }).catch((error) => error);
  await expect.poll(workerCount, { timeout: 30_000 }).toBe(2);
  stop.abort("enough");
  expect([await loading, workerCount()]).toEqual(["enough", 0]);
});

test.for([
  [loadModel, undefined, {}, "invalid_input", /not a value of the model's name/],
  [loadModel, "./absent.gguf", {}, "not_found", /absent\.gguf/],
  [loadModel, path, { localWorker: 2 }, "invalid_input", /Did you mean "localWorkers"/],
  [loadModel, path, { localWorkers: -1 }, "invalid_input", /"-1" is not a value of localWorkers/],
  [loadModel, path, { wire: "exakt" }, "invalid_input", /not a value of wire.*exact/],
  [loadModel, path, { memory: "1GB", capacity: 4 }, "invalid_input", /capacity cannot be combined with memory/],
  [plan, path, { cluster: "./absent.yaml" }, "not_found", /absent\.yaml/],
  [deploy, path, {}, "invalid_input", /no workers to deploy to/],
  [gate, path, { only: ["nonsense"] }, "invalid_input", /nonsense/],
])("bad input %# gets an error with a code and a hint", async ([call, name, options, code, said]) => {
  const error = await call(name, options).catch((thrown) => thrown);
  expect(error).toBeInstanceOf(TitanError);
  expect([error.code, `${error.message} ${error.hint}`]).toEqual([code, expect.stringMatching(said)]);
});

test("plan, deploy and gate give their commands' reports", async () => {
  const planned = await plan(path, CPU);
  const { model, placement, nodes } = await printed("plan", CPU);
  expect(planned).toMatchObject({ model, placement, nodes: [{ name: "coordinator", experts: nodes[0].experts }] });

  const deployed = await deploy(path, { ...CLUSTER, localWorkers: 1 });
  expect(deployed).toMatchObject({ placement: "striped", dry_run: false, nodes: [{ name: "local-1", status: "ok" }] });
  expect(deployed.nodes[0].experts).toBeGreaterThan(0);

  const gated = await gate(path, { ...CPU, only: ["greedy"], prompts: 1, maxTokens: 4 });
  expect(gated).toMatchObject({ verdict: "pass", gates: [{ name: "greedy", verdict: "pass" }] });
  expect(workerCount()).toBe(0);
});
