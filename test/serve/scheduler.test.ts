import fc from "fast-check";
import { afterAll, beforeAll, describe, expect, test, vi } from "vitest";
import { loadModel } from "../../coordinator/inference/load.js";
import { Pacer } from "../../coordinator/scheduling/pacer.js";
import { Scheduler } from "../../coordinator/scheduling/scheduler.js";
import { readLayout } from "../../models/read-layout.js";
import { generatedModel } from "../support/generated-models.js";

const promptOf = (seed, length) => Array.from({ length }, (_, at) => 3 + ((seed * 131 + at * at * 7 + at) % 256));

async function load(form = "qwen3moe", ctx = 512) {
  // With every expert in use, rounding cannot change the routing.
  const layout = await readLayout(await generatedModel(form, { layers: 2, experts: 2, k: 2, expertType: "f16" }));
  return loadModel(layout, { sequences: 8, ctx, chunk: 64, threads: 1, backend: "cpu", wire: "exact" });
}

let model;
beforeAll(async () => {
  model = await load();
});
afterAll(() => model.close());

async function answer(scheduler, prompt, maxTokens, more = {}) {
  const [tokens, odds] = [[], []];
  const onToken = (token, [chosen, ...top]) => {
    tokens.push(token);
    odds.push({ logprob: chosen.logprob, lead: top[0].logprob - top[1].logprob });
  };
  const sampling = { temperature: 0, logprobs: 2 };
  return { ...(await scheduler.submit({ prompt, maxTokens, sampling, onToken, ...more })), tokens, odds };
}

/** Batch rounding moves a log probability a little, and so may swap two tokens that are nearly tied. */
function expectSameAnswer(actual, alone) {
  const ROUNDING = 0.03;
  expect(actual.tokens).toHaveLength(alone.tokens.length);
  for (const [at, token] of alone.tokens.entries()) {
    if (actual.tokens[at] !== token) return expect(alone.odds[at].lead).toBeLessThan(ROUNDING);
    expect(Math.abs(actual.odds[at].logprob - alone.odds[at].logprob)).toBeLessThan(ROUNDING);
  }
}

const alone = (prompt, maxTokens, on = model) => answer(new Scheduler(on), prompt, maxTokens, { reuse: false });

async function emptied(on = model) {
  for (let sequence = 0; sequence < 8; sequence++) await on.sequences.rollback(sequence, 0);
  return new Scheduler(on);
}

async function eachAlone(requests, on = model) {
  const answers = [];
  for (const [prompt, maxTokens] of requests) {
    await emptied(on);
    answers.push(await alone(prompt, maxTokens, on));
  }
  return answers;
}

/** The model with more steps in flight, as pipeline stages allow. It notes the size of each step and how many overlap. */
function overlapping(own, most) {
  const busy = new Set();
  const seen = { sizes: [], flying: 0, most: 0 };
  const step = async (entries) => {
    for (const { sequence } of entries) expect(busy.size).toBeLessThan(busy.add(sequence).size);
    seen.sizes.push(entries.length);
    seen.most = Math.max(seen.most, ++seen.flying);
    const result = await own.step(entries);
    seen.flying--;
    for (const { sequence } of entries) busy.delete(sequence);
    return result;
  };
  return { ...own, contextTokens: own.contextTokens, usage: () => own.usage(), maxStepsInFlight: most, step, seen };
}

describe("batching", () => {
  test("with several steps in flight, the answers split evenly into steps that overlap", async () => {
    const requests = Array.from({ length: 6 }, (_, at) => [promptOf(at, 3 + at), 12]);
    const expected = await eachAlone(requests);
    const staged = overlapping(model, 3);
    const scheduler = await emptied(staged);
    const answers = await Promise.all(requests.map((request) => answer(scheduler, ...request)));
    expect([staged.seen.most, staged.seen.sizes.slice(1, 25)]).toEqual([3, Array(24).fill(2)]);
    for (const [at, each] of answers.entries()) expectSameAnswer(each, expected[at]);
  });

  test("eight requests share steps, and each gets the answer that it gets alone", async () => {
    const requests = Array.from({ length: 8 }, (_, at) => [promptOf(at, 3 + at), 24]);
    const expected = await eachAlone(requests);
    const scheduler = await emptied();
    const before = model.usage().steps;
    const answers = await Promise.all(requests.map((request) => answer(scheduler, ...request)));
    expect(model.usage().steps - before).toBe(24);
    for (const [at, each] of answers.entries()) expectSameAnswer(each, expected[at]);
  });

  test("an answer goes on while a long prompt is read, and a short prompt overtakes that", async () => {
    const scheduler = await emptied();
    const order = [];
    const note = (name) => ({ onToken: () => void order.push(name) });
    const running = answer(scheduler, promptOf(1, 4), 100, note("running"));
    await vi.waitUntil(() => order.length > 0, { interval: 1 });
    const long = answer(scheduler, promptOf(2, 380), 1, note("long"));
    await Promise.all([running, long, answer(scheduler, promptOf(3, 5), 1, note("short"))]);
    expect(order.indexOf("long") - order.indexOf("short")).toBeGreaterThan(8);
  });

  test("chunks shrink to keep a pause short, and grow where disks are the limit", () => {
    const pacer = new Pacer(512);
    pacer.record({ promptTokens: 512, answers: 0, elapsedMs: 2000, diskWaitMs: 0 });
    expect([pacer.promptBudget(0), pacer.promptBudget(2)]).toEqual([512, 64]);
    pacer.record({ promptTokens: 64, answers: 2, elapsedMs: 4000, diskWaitMs: 3000 });
    expect(pacer.promptBudget(2)).toBe(0);
    pacer.record({ promptTokens: 0, answers: 2, elapsedMs: 2000, diskWaitMs: 1500 });
    expect(pacer.promptBudget(2)).toBe(384);
  });
});

describe("prefix reuse", () => {
  test("a chat's next turn computes only what is new, after other chats too", async () => {
    const opening = promptOf(1, 150);
    const scheduler = await emptied();
    const first = await answer(scheduler, opening, 10);
    await answer(scheduler, [...opening.slice(0, 100), ...promptOf(2, 40)], 5);
    const next = [...opening, ...first.tokens, ...promptOf(3, 20)];
    const second = await answer(scheduler, next, 10);
    expect(second.cachedTokens).toBe(159);
    expect(scheduler.tally.promptTokens).toBe(150 + 40 + 21);
    expectSameAnswer(second, (await eachAlone([[next, 10]]))[0]);
  });

  test("requests that arrive together compute and store their common prefix once", async () => {
    const scheduler = await emptied();
    const prompts = [1, 2, 3, 4].map((at) => [...promptOf(9, 380), at + 10]);
    const answers = await Promise.all(prompts.map((prompt) => answer(scheduler, prompt, 8)));
    expect(answers.map(({ cachedTokens }) => cachedTokens)).toEqual([0, 380, 380, 380]);
    expect(model.sequences.usedCells).toBe(380 + 4 * 8);
  });
});

describe("faults", () => {
  test("a request that cannot be computed or sampled fails alone", async () => {
    const [expected] = await eachAlone([[promptOf(1, 9), 12]]);
    const scheduler = await emptied();
    const blank = { triggers: [], opening: "", grammarHasOpening: false, thinkingStart: "", thinkingEnds: [] };
    const following = (grammar) => ({ sampling: { constraint: { ...blank, grammar } }, onToken: undefined });
    const outcomes = await Promise.allSettled([
      answer(scheduler, promptOf(1, 9), 12),
      answer(scheduler, [5, 999_999], 12),
      answer(scheduler, [5], 12, following('root ::= "a" "\\x00"')),
      answer(scheduler, [5], 12, following("%llguidance {}")),
    ]);
    expect(outcomes.map(({ reason }) => reason?.code)).toEqual([undefined, ...Array(3).fill("invalid_input")]);
    expectSameAnswer(outcomes[0].value, expected);
  });

  test("no step starts for a client that has left", async () => {
    const scheduler = await emptied();
    const leaving = new AbortController();
    const before = model.usage().steps;
    const onToken = () => setImmediate(() => leaving.abort(new Error("left")));
    await expect(answer(scheduler, [5], 400, { signal: leaving.signal, onToken })).rejects.toThrow("left");
    await answer(scheduler, [6], 1);
    expect(model.usage().steps - before).toBeLessThanOrEqual(4);
  });
});

test.each([
  ["qwen3moe", 1],
  ["qwen3moe", 3],
  ["lfm2moe", 2],
  ["gpt-oss", 1],
])("%s with %i steps in flight: requests that outgrow the context together all end right", async (form, most) => {
  const own = await load(form, 256);
  const job = fc.tuple(fc.nat(1), fc.nat(120), fc.nat(9), fc.integer({ min: 1, max: 60 }), fc.constantFrom(1, 9, 500));
  const property = fc.asyncProperty(fc.array(job, { minLength: 5, maxLength: 5 }), async (jobs) => {
    const requests = jobs.map(([chat, shared, seed, length, maxTokens]) => [
      [...promptOf(chat, shared), ...promptOf(seed + 2, length)],
      maxTokens,
    ]);
    requests.unshift([promptOf(20, 2), 150], [promptOf(21, 2), 120]);
    const expected = await eachAlone(requests, own);
    const scheduler = await emptied(overlapping(own, most));
    const answers = await Promise.all(requests.map((request) => answer(scheduler, ...request)));
    for (const [at, each] of answers.entries()) expectSameAnswer(each, expected[at]);
    expect(own.sequences.usedCells).toBeLessThanOrEqual(256);
  });
  await fc
    .assert(property, { seed: 8, numRuns: Number(process.env.RUNS ?? 1), endOnFailure: true })
    .finally(() => own.close());
});
