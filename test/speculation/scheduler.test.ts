import { expect, onTestFinished, test } from "vitest";
import { Scheduler } from "../../coordinator/scheduling/scheduler.js";
import { saying, startServer } from "../serve/server.js";
import { useWorkers } from "../support/sharding.js";
import { guessFrom, plainly, promptOf, steadyModel, withSpeculation } from "./helpers.js";

const workers = useWorkers(2);

async function ask(scheduler, prompt, { stopAt, ...more } = {}) {
  const [tokens, logprobs] = [[], []];
  const onToken = (token, [chosen]) => {
    logprobs.push(chosen.logprob);
    return tokens.push(token) === stopAt ? "stop" : undefined;
  };
  const sampling = { temperature: 0, logprobs: 1 };
  const request = { prompt, maxTokens: 50, ignoreEnd: true, sampling, onToken, ...more };
  return { ...(await scheduler.submit(request)), tokens, logprobs };
}

/** Asks all at once, without guesses and then with them. */
async function expectSameAnswers(model, requests, { oracle = true } = {}) {
  const scheduler = new Scheduler(model);
  const askAll = () => Promise.all(requests.map(([prompt, more]) => ask(scheduler, prompt, more)));
  const plain = await plainly(model, askAll);
  const texts = plain.map(({ tokens }, at) => [...requests[at][0], ...tokens, ...promptOf(9, 16)]);
  if (oracle) guessFrom(model, texts);
  for (const [at, guessed] of (await askAll()).entries()) {
    expect(guessed).toMatchObject({ tokens: plain[at].tokens, finish: plain[at].finish });
    expect(guessed.logprobs).toEqual(plain[at].logprobs.map((logprob) => expect.closeTo(logprob, 1)));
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
    expect(next).toMatchObject({ cachedTokens: 59, tokens: plain[0].tokens.slice(40) });

    const [leaving, seen] = [new AbortController(), []];
    const onToken = (token) => seen.push(token) === 12 && leaving.abort(new Error("gone"));
    const left = ask(scheduler, REQUESTS[0][0], { signal: leaving.signal, onToken }).catch(String);
    expect((await ask(scheduler, REQUESTS[3][0])).tokens).toEqual(plain[3].tokens);
    expect([await left, seen]).toEqual(["Error: gone", plain[0].tokens.slice(0, 12)]);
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
