// Titan's coordinator in the comparison: `contender.ts MODEL OPTIONS`. It takes peer.cpp's lines, after `measure`
// and `load`, and also `guess` and `calls`.
import { createInterface } from "node:readline";
import { reachWorkers } from "../../coordinator/inference/load.js";
import { placeModel } from "../../coordinator/placement/place-model.js";
import { generate } from "../../coordinator/scheduling/generate.js";
import { readLayout } from "../../models/read-layout.js";
import { feed, loadSettled } from "../support/feeding.js";
import { timeCalls } from "./remote-calls.js";
import { answerGuessing } from "./synthetic-head.js";

const [path, options] = [process.argv[2], JSON.parse(process.argv[3])];
let model;

function describePlacement({ plan: { layout }, topology: { placement } }) {
  if (!placement) return "stock";
  const { kind, stages, layers } = placement;
  if (stages) return `stages of ${stages.map(({ first, end }) => end - first).join(" + ")} layers`;
  return `${kind}, ${layers.filter((layer) => layer.kind === "whole").length} of ${layout.layers.length} layers whole`;
}

const VERBS = {
  /** The planner stores the rates that it measures, so the load can follow on a link without limits. */
  async measure() {
    await placeModel(await readLayout(path), await reachWorkers(options), {
      ...options,
      measure: true,
      remember: false,
    });
    return null;
  },
  async load() {
    model = await loadSettled(path, options);
    const { measured, prediction } = model.topology.placement ?? {};
    const rates = measured && [prediction.prefillTokensPerSec, prediction.decodeTokensPerSec].map(Math.round);
    return describePlacement(model) + (rates ? `, predicted to prefill ${rates[0]} tok/s and decode ${rates[1]}` : "");
  },
  async feed(from, each, ...tokens) {
    const size = Math.min(each, model.plan.context.chunkTokens);
    return (await feed(model, [...Array(from), ...tokens], from, from + tokens.length, size)).ms;
  },
  /** Whether it speculates is settled by the load. */
  async answer(_speculate, maxTokens, ...tokens) {
    const answer = await generate(model, {
      prompt: { tokens, stops: [] },
      maxTokens,
      reuse: false,
      sampling: { temperature: 0 },
    });
    return [answer.tokens.length - Number(answer.finish !== "end"), answer.decodeMs];
  },
  guess: (percent, seed, count, length, ...tokens) =>
    answerGuessing(model, { percent, seed, count, prompt: tokens.slice(0, length), known: tokens.slice(length) }),
  calls: (...tokens) => timeCalls(model, tokens),
};

for await (const line of createInterface(process.stdin)) {
  const [verb, ...numbers] = line.split(" ");
  const result = await VERBS[verb](...numbers.map(Number));
  if (model?.usage().nodes.some(({ losses }) => losses > 0)) throw new Error("a worker was lost");
  console.log(JSON.stringify(result));
}
await model?.close();
