// The coordinator's side of driver.ts. It runs inside the test network, and talks in lines of JSON.
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { loadModel } from "../../../coordinator/inference/load.js";
import { usageSince } from "../../../coordinator/inference/usage.js";
import { Scheduler } from "../../../coordinator/scheduling/scheduler.js";
import { readLayout } from "../../../models/read-layout.js";
import { allLogits } from "../logits.js";
import { until } from "../network/tools.js";
import { variedTokens } from "../varied-tokens.js";

const [path, given] = process.argv.slice(2);
const layout = await readLayout(path);
const options = { wire: "exact", backend: "cpu", threads: 1, chunk: 16, ctx: 256, ...JSON.parse(given) };
const lines = createInterface(process.stdin)[Symbol.asyncIterator]();
const hear = async () => JSON.parse((await lines.next()).value ?? "null");
const say = (message) => console.log(JSON.stringify(message));

async function strikeAfter(delayMs) {
  await sleep(delayMs);
  say("strike");
  await hear();
}

const stock = await loadModel(layout, { ...options, stock: true, placement: undefined, sequences: 1, maxOutputs: 16 });
const requestOf = (seed) => ({
  prompt: variedTokens(64, 320, seed),
  maxTokens: 16,
  ignoreEnd: true,
  reuse: false,
  sampling: { seed, temperature: 5, topK: 2, topP: 1, minP: 0 },
});

async function ask(scheduler, request) {
  const tokens = [];
  await scheduler.submit({ ...request, onToken: (token) => tokens.push(token) });
  return tokens;
}

/** The fault lands while the step numbered `strikeAt` is under way, or just after it. */
async function answer(model, requests, strikeAt?, delayMs?) {
  const [step, before] = [model.step.bind(model), model.usage()];
  let [steps, longestMs] = [0, 0];
  model.step = async (...args) => {
    const struck = steps++ === strikeAt && strikeAfter(delayMs);
    const startMs = performance.now();
    const result = await step(...args);
    longestMs = Math.max(longestMs, performance.now() - startMs);
    await struck;
    return result;
  };
  const scheduler = new Scheduler(model);
  const answers = await Promise.all(requests.map((request) => ask(scheduler, request)));
  model.step = step;
  return { answers, longestMs, rows: usageSince(model.usage(), before).nodes.map((node) => node.expertRows) };
}

/** A rebuilt KV cache differs in its low bits, so stages are held to this: each token is one that stock could have drawn. */
async function couldBeStocks({ prompt, maxTokens }, tokens) {
  const logits = await allLogits(stock, [...prompt, ...tokens]);
  const isDrawn = (token, at) => {
    const row = logits.subarray((prompt.length + at - 1) * 320, (prompt.length + at) * 320);
    return row[token] > row.toSorted().at(-2) - 0.1;
  };
  return tokens.length === maxTokens && tokens.every(isDrawn);
}

async function isRight(request, tokens) {
  if (model.plan.stages) return couldBeStocks(request, tokens);
  return String(tokens) === String(await ask(new Scheduler(stock), request));
}

let model = await loadModel(layout, options);
const everyoneWorks = async () => {
  const { rows } = await answer(model, [{ ...requestOf(0), maxTokens: 2 }]);
  return rows.length === model.cluster.config.workers.length + 1 && rows.slice(1).every((count) => count > 0);
};
await until("every worker's start", everyoneWorks, 40_000);
say("whole");

for (let fault = await hear(); fault; fault = await hear()) {
  const { seed, phase, step, delayMs } = fault;
  const requests = Array.from({ length: options.sequences }, (_, at) => requestOf(10 * seed + at));
  let loadMs = 0;
  if (phase === "load") {
    await model.close();
    const struck = strikeAfter(delayMs);
    const startMs = performance.now();
    model = await loadModel(layout, options);
    loadMs = performance.now() - startMs;
    await struck;
  }
  const { answers, longestMs } = await answer(model, requests, step, delayMs);
  let right = true;
  for (const [at, request] of requests.entries()) right &&= await isRight(request, answers[at]);
  say({ right, pauseMs: Math.max(loadMs, longestMs) });
  await hear();
  if (model.cluster.absent.length > 0) {
    await model.close();
    model = await loadModel(layout, options);
  }
  await until("every worker's return", everyoneWorks, 40_000);
  say("whole");
}
await Promise.all([model.close(), stock.close()]);
