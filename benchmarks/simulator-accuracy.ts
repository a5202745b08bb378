// Simulated against live decoding of the real model: npx tsx benchmarks/simulator-accuracy.ts [threads] [rounds]
// Each round times the machine as `simulate --storage measured` does, and then runs every setting live.

import { formatTable } from "../cli/output.js";
import { loadModel, NO_WORKERS } from "../coordinator/inference/load.js";
import { makePrompt } from "../coordinator/inference/prompt.js";
import { usageSince } from "../coordinator/inference/usage.js";
import { median, sum } from "../core/statistics.js";
import { tracePrompt, tracingOptions } from "../lab/traces/collect.js";
import { measureSpeeds } from "../lab/traces/measure-speeds.js";
import { simulate } from "../lab/traces/simulate.js";
import { readLayout } from "../models/read-layout.js";
import { shapeOf } from "../models/routing/shape.js";
import { withLoaded } from "../test/support/logits.js";
import { benchModel, sized } from "./support/tiny.js";

const [threads = 1, rounds = sized(3, 1)] = process.argv.slice(2).map(Number);
const TEXT = "Explain how a refrigerator keeps food cold.";
const REQUEST = { maxTokens: sized(25, 4), sampling: { temperature: 0 } };
const SETTINGS = [
  { share: 0.25, predictor: "none" },
  { share: 0.25, predictor: "lookahead" },
  { share: 0.25, predictor: "none", readers: 1 },
  { share: 0.2, predictor: "none", policy: "lru" },
  { share: 0.5, predictor: "none" },
  { share: 0.5, predictor: "lookahead" },
  { share: 0.5, predictor: "previous-rank" },
  { share: 0.75, predictor: "none" },
].map((setting) => ({ readers: 4, policy: "decay", ...setting, memory: { kind: "share", share: setting.share } }));

const signed = (ratio) => `${ratio >= 1 ? "+" : ""}${(100 * (ratio - 1)).toFixed(1)}%`;

const path = await benchModel("q4_0");
const layout = await readLayout(path);
const common = { threads, wire: "fast", backend: "cpu", cold: true };
const promptOf = (model) => makePrompt(model.engine, [{ role: "user", content: TEXT }]);
const { arrays, tokens } = await withLoaded(path, { ...common, ...tracingOptions(layout) }, async (model) =>
  tracePrompt(model, (await promptOf(model)).tokens, REQUEST),
);

/** Feeds the traced tokens to every model in turn, so that a slow moment of the machine falls on all alike. */
async function liveRound(models) {
  const promptTokens = arrays.phases.indexOf("1");
  const runs = models.map((model) => ({ model, start: model.usage(), ms: [] }));
  const step = (model, position, fed) => model.step([{ sequence: 0, position, tokens: fed, outputs: 1, sample: true }]);
  for (const run of runs) {
    await run.model.sequences.rollback(0, 0);
    await run.model.engine.setSampler(0, REQUEST.sampling, []);
    await step(run.model, 0, tokens.slice(0, promptTokens));
  }
  for (let position = promptTokens; position < tokens.length; position++) {
    for (const { model, ms } of runs) {
      const startMs = performance.now();
      await step(model, position, [tokens[position]]);
      ms.push(performance.now() - startMs);
    }
  }
  return runs.map(({ model, start, ms }) => ({ ms, misses: usageSince(model.usage(), start).nodes[0].misses }));
}

async function simulated({ memory, predictor, readers, policy }, measured, round) {
  const axes = { memory: [memory], predictor: [{ kind: predictor, depth: 1 }], readers: [readers], policy: [policy] };
  const prompts = Array.from({ length: round + 1 }, (_, at) => ({ name: "", family: `${at}`, ...arrays }));
  const options = { ...axes, prefetchWidth: [8], storage: ["measured"], measured, layout, warm: true };
  return (await simulate({ ...shapeOf(layout), source: "", prompts }, options)).results[0].families[round];
}

const results = SETTINGS.map(() => []);
const models = [];
for (const setting of SETTINGS) {
  models.push(await loadModel(layout, { ...common, ...setting, connected: NO_WORKERS, ctx: 256, prefetchWidth: 8 }));
}
for (let round = 0; round < rounds; round++) {
  const measured = await measureSpeeds(layout, common);
  if (process.env.VERBOSE) console.error(JSON.stringify(measured));
  // Idle threads spin for a while after a step, so with several of them each model has the round to itself.
  const lives = [];
  for (const together of threads > 1 ? models.map((model) => [model]) : [models])
    lives.push(...(await liveRound(together)));
  for (const [at, live] of lives.entries()) {
    const row = await simulated(SETTINGS[at], measured, round);
    results[at].push({
      live: (1000 * live.ms.length) / live.ms.reduce((a, b) => a + b),
      simulated: row.decode.tokens_per_sec,
      misses: [live.misses, row.misses],
    });
    if (process.env.VERBOSE) console.error(at, JSON.stringify(results[at].at(-1)));
  }
}

const rows = SETTINGS.map(({ share, predictor, readers, policy }, at) => {
  const own = results[at];
  const plain =
    results[SETTINGS.findIndex((s) => s.share === share && s.readers === readers && s.predictor === "none")];
  const gain = (arm) => (plain === own ? "" : signed(median(own.map((run, round) => run[arm] / plain[round][arm]))));
  const errors = own.map((run) => run.simulated / run.live);
  return [
    `${100 * share}%, ${policy}, ${predictor}, ${readers} readers`,
    ...[0, 1].map((arm) => sum(own.map((run) => run.misses[arm]))),
    ...["live", "simulated"].map((arm) => median(own.map((run) => run[arm])).toFixed(1)),
    `${signed(median(errors))} (${signed(Math.min(...errors))} to ${signed(Math.max(...errors))})`,
    gain("live"),
    gain("simulated"),
  ];
});
const header = ["setting", "misses", "simulated", "tok/s", "simulated", "error", "prefetch gain", "simulated"];
process.stdout.write(formatTable(header, rows));
for (const model of models) await model.close();
