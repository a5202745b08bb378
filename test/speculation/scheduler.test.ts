import { expect, onTestFinished, test } from "vitest";
import { Scheduler } from "../../coordinator/scheduling/scheduler.js";
import { saying, startServer } from "../serve/server.js";
import { useWorkers } from "../support/sharding.js";
import { guessFrom, plainly, promptOf, steadyModel, withSpeculation } from "./helpers.js";

const workers = useWorkers(2);

async function ask(scheduler, prompt, { stopAt, ...more } = {}) {
  const [tokens, odds] = [[], []];
  const onToken = (token, [chosen, first, second]) => {
    odds.push({ logprob: chosen.logprob, lead: first.logprob - second.logprob });
    return tokens.push(token) === stopAt ? "stop" : undefined;
  };
  const sampling = { temperature: 0, logprobs: 2 };
  const request = { prompt, maxTokens: 50, ignoreEnd: true, sampling, onToken, ...more };
  return { ...(await scheduler.submit(request)), tokens, odds };
}

/** Batch rounding moves a log probability a little, and so may swap two tokens that are nearly tied. */
function expectSame({ tokens, odds }, plain, from = 0) {
  const ROUNDING = 0.01;
  for (const [at, token] of tokens.entries()) {
    const { lead, logprob } = plain.odds[from + at];
    if (token !== plain.tokens[from + at]) return expect(lead).toBeLessThan(ROUNDING);
    expect(Math.abs(odds[at].logprob - logprob)).toBeLessThan(ROUNDING);
  }
}

/** Asks all at once, without guesses and then with them. */
async function expectSameAnswers(model, requests, { oracle = true } = {}) {
  const scheduler = new Scheduler(model);
  const askAll = () => Promise.all(requests.map(([prompt, more]) => ask(scheduler, prompt, more)));
  const plain = await plainly(model, askAll);
  const texts = plain.map(({ tokens }, at) => [...requests[at][0], ...tokens, ...promptOf(9, 16)]);
  if (oracle) guessFrom(model, texts, 2);
  for (const [at, guessed] of (await askAll()).entries()) {
    expect(guessed).toMatchObject({ answerTokens: plain[at].tokens.length, finish: plain[at].finish });
    expectSame(guessed, plain[at]);
  }
  expect(scheduler.tally.acceptedTokens).toBeGreaterThan(20);
  return { scheduler, plain, texts };
}

const REQUESTS = [
  [promptOf(1, 20)],
  [promptOf(2, 70), { maxTokens: 31 }],
  [promptOf(3, 9), { stopAt: 23 }],
  [promptOf(4, 33)],
];

test.each(["local", "stages"])("answers at once keep their tokens, odds and ends, placed as %s", async (placement) => {
  const options = { sequences: 4, placement, ...(placement === "stages" && { connected: workers() }) };
  await withSpeculation(await steadyModel(), options, async (model) => {
    const { scheduler, plain, texts } = await expectSameAnswers(model, REQUESTS);
    expect(plain.map(({ finish }) => finish)).toEqual(["length", "length", "stop", "length"]);

    const next = await ask(scheduler, texts[0].slice(0, 60), { maxTokens: 10 });
    expect(next.cachedTokens).toBe(59);
    expectSame(next, plain[0], 40);

    const [leaving, seen] = [new AbortController(), []];
    const onToken = (token) => seen.push(token) === 12 && leaving.abort(new Error("gone"));
    const left = ask(scheduler, REQUESTS[0][0], { signal: leaving.signal, onToken }).catch(String);
    expectSame(await ask(scheduler, REQUESTS[3][0]), plain[3]);
    expect([await left, seen.length]).toEqual(["Error: gone", 12]);
  });
});

test("answers that fill the context pause and end as they do without guesses", async () => {
  await withSpeculation(await steadyModel(), { sequences: 2, ctx: 256 }, async (model) => {
    const { plain } = await expectSameAnswers(model, [
      [promptOf(5, 200), { maxTokens: undefined }],
      [promptOf(6, 190), { maxTokens: undefined }],
    ]);
    expect(plain.map(({ finish, answerTokens }) => [finish, answerTokens])).toEqual([
      ["context", 57],
      ["context", 67],
    ]);
  });
});

test("a draft model serves several answers at once", async () => {
  const file = await steadyModel();
  await withSpeculation(file, { sequences: 3, ctx: 256, speculate: { file } }, async (model) => {
    const { scheduler } = await expectSameAnswers(model, REQUESTS, { oracle: false });
    expect(scheduler.tally.acceptedTokens).toBe(scheduler.tally.draftedTokens);
  });
});

test("the server guesses by default, streams each token with its odds, and counts the guesses", async () => {
  const server = await startServer(await steadyModel());
  onTestFinished(() => server.stop());
  const line = "QUICK-BROWN-FOX-JUMPS;";
  const request = { model: "tiny", prompt: "Say:", max_tokens: 400, logprobs: 1, stop: "!", stream: true };
  const chunks = [];
  const stream = await server.openai.completions.create({ ...request, ...saying(`${line.repeat(12)}!${line}`) });
  for await (const { choices } of stream) chunks.push(...choices);
  expect(chunks.map(({ text }) => text).join("")).toBe(line.repeat(12));
  expect(chunks.flatMap(({ logprobs }) => logprobs?.tokens ?? []).join("")).toContain(line.repeat(12));
  expect(chunks.at(-1).finish_reason).toBe("stop");
  const metrics = await (await server.get("/metrics")).text();
  const read = (name) => Number(new RegExp(`^titan_${name}_tokens_total (\\d+)`, "m").exec(metrics)[1]);
  expect(read("accepted")).toBeGreaterThan(0);
  expect(read("drafted")).toBeGreaterThanOrEqual(read("accepted"));
});
