// The coordinator's side of driver.ts. It runs inside the test network, and talks in lines of JSON.
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { generate } from "../../../coordinator/inference/generate.js";
import { loadModel } from "../../../coordinator/inference/load.js";
import { readLayout } from "../../../coordinator/models/read-layout.js";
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

/** The fault lands while the step numbered `strikeAt` is under way, or just after it. */
async function answer(model, seed, strikeAt?, delayMs?) {
  const step = model.step.bind(model);
  let [steps, longestMs] = [0, 0];
  model.step = async (...args) => {
    const struck = steps++ === strikeAt && strikeAfter(delayMs);
    const startMs = performance.now();
    const result = await step(...args);
    longestMs = Math.max(longestMs, performance.now() - startMs);
    await struck;
    return result;
  };
  try {
    const prompt = { tokens: variedTokens(64, 320, seed), stops: [] };
    const { tokens, total } = await generate(model, {
      prompt,
      maxTokens: 16,
      ignoreEnd: true,
      sampling: { seed, temperature: 1 },
    });
    return { tokens, longestMs, rows: total.nodes.map((node) => node.expertRows) };
  } finally {
    model.step = step;
  }
}

const stock = await loadModel(layout, { ...options, stock: true, placement: undefined });
let model = await loadModel(layout, options);
const everyoneWorks = async () => {
  const { rows } = await answer(model, 0);
  return rows.length === model.plan.cluster.config.workers.length + 1 && rows.slice(1).every((count) => count > 0);
};
await until("every worker's start", everyoneWorks, 40_000);
say("whole");

for (let fault = await hear(); fault; fault = await hear()) {
  const { seed, phase, step, delayMs } = fault;
  const expected = (await answer(stock, seed)).tokens;
  let loadMs = 0;
  if (phase === "load") {
    await model.close();
    const struck = strikeAfter(delayMs);
    const startMs = performance.now();
    model = await loadModel(layout, options);
    loadMs = performance.now() - startMs;
    await struck;
  }
  const { tokens, longestMs } = await answer(model, seed, step, delayMs);
  say({ same: String(tokens) === String(expected), pauseMs: Math.max(loadMs, longestMs) });
  await hear();
  if (model.plan.cluster.absent.length > 0) {
    await model.close();
    model = await loadModel(layout, options);
  }
  await until("every worker's return", everyoneWorks, 40_000);
  say("whole");
}
await Promise.all([model.close(), stock.close()]);
