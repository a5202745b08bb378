// Titan's side of contenders.ts: `contender.ts MODEL OPTIONS`. It takes the same lines as peer.cpp.
import { createInterface } from "node:readline";
import { Scheduler } from "../../../coordinator/scheduling/scheduler.js";
import { feed, loadSettled } from "./feeding.js";

const model = await loadSettled(process.argv[2], JSON.parse(process.argv[3]));
console.log(0);

/** The time of an answer to each prompt of one token, all at once. */
async function answerTogether(prompts, maxTokens) {
  const scheduler = new Scheduler(model);
  const ask = (token) =>
    scheduler.submit({ prompt: [token], maxTokens, ignoreEnd: true, reuse: false, sampling: { seed: token } });
  const startMs = performance.now();
  await Promise.all(prompts.map(ask));
  return performance.now() - startMs;
}

for await (const line of createInterface(process.stdin)) {
  const [first, ...numbers] = line.split(" ");
  const [each, ...tokens] = numbers.map(Number);
  const from = Number(first);
  if (first === "peaks") console.log(JSON.stringify((await model.describeNodes()).map((node) => node.peakRssBytes)));
  else if (first === "together") console.log(await answerTogether(tokens, each));
  else {
    const size = Math.min(each, model.plan.context.chunkTokens);
    console.log((await feed(model, [...Array(from), ...tokens], from, from + tokens.length, size)).ms);
  }
}
await model.close();
