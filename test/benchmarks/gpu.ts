// Checks a back end against stock llama.cpp on generated models, and times it at Qwen3-30B-A3B's shape.
// npx tsx test/benchmarks/gpu.ts [BACKEND] [LAYERS]
import { connectCluster } from "../../coordinator/cluster/connect.js";
import { klDivergence } from "../../coordinator/inference/logits.js";
import { addon } from "../../native/addon.js";
import { generatedModel, MOE_FORMS, QWEN3_30B_SHAPE } from "../support/generated-models.js";
import { allLogits, withLoaded } from "../support/logits.js";
import { variedTokens } from "../support/varied-tokens.js";
import { decode, loadSettled, prefill } from "./support/feeding.js";
import { interleave, median, ratios, spread } from "./support/rounds.js";

const MAX_KL = 2e-3;
const [PROMPT, DECODED, ROUNDS] = [512, 64, 5];
const backend = process.argv[2] ?? "auto";
const layers = Number(process.argv[3] ?? 12);
console.log(addon().describeDevice(backend));
const cluster = await connectCluster({ localWorkers: 2, backend });
const quarter = { kind: "share", share: 0.25 };

const CHECKED = {
  "stock, token by token": { stock: true, maxOutputs: 1 },
  streamed: { memory: quarter },
  striped: { connected: cluster, memory: quarter, workerMemory: quarter },
  stages: { connected: cluster, placement: "stages" },
  "stages, streamed": { connected: cluster, placement: "stages", capacity: 4 },
};
const tokens = variedTokens(48, 320);
// Random routers have near ties, which a low bit can tip, and a tipped token would dominate a mean.
const rowOf = (logits, at) => logits.subarray(at * 320, (at + 1) * 320);
const medianKl = (stock, own) => median(tokens.map((_, at) => klDivergence(rowOf(stock, at), rowOf(own, at))));
const divergences = {};
for (const form of MOE_FORMS) {
  const path = await generatedModel(form, { layers: 8 });
  const logits = (options) =>
    withLoaded(path, { backend, maxOutputs: 40, ...options }, (model) => allLogits(model, tokens, 40));
  const stock = await logits({ stock: true });
  divergences[form] = {};
  for (const [name, options] of Object.entries(CHECKED)) {
    const kl = await logits(options).then(
      (own) => medianKl(stock, own),
      (error) => error.message,
    );
    divergences[form][name] = typeof kl === "number" ? Number(kl.toPrecision(2)) : kl;
    if (!(kl <= MAX_KL)) process.exitCode = 1;
  }
}
console.log(`Median KL from stock (at most ${MAX_KL} passes):`);
console.table(divergences);

const path = await generatedModel("qwen3moe", { ...QWEN3_30B_SHAPE, layers, expertType: "q4_0" });
const text = variedTokens(PROMPT + DECODED, QWEN3_30B_SHAPE.vocabulary);
const models = {};
for (const [name, options] of Object.entries({
  stock: { stock: true },
  auto: {},
  "in slots": { capacity: QWEN3_30B_SHAPE.experts },
  "striped over 3": { connected: cluster },
  "3 stages": { connected: cluster, placement: "stages" },
})) {
  models[name] = await loadSettled(path, { backend, ...options });
}
const arm = (model) => async () => ({
  prefill: await prefill(model, text, PROMPT),
  decode: await decode(model, text, PROMPT, DECODED),
});
const arms = Object.fromEntries(Object.entries(models).map(([name, model]) => [name, arm(model)]));
await interleave(arms, 1);
const results = await interleave(arms, ROUNDS);
const row = (runs) => ({
  "prefill / stock": spread(ratios(runs, results.stock, (run) => run.prefill.rate)),
  "decode tok/s": spread(
    runs.map((run) => run.decode.rate),
    0,
  ),
  "decode / stock": spread(ratios(runs, results.stock, (run) => run.decode.rate)),
  "ms more a layer": spread(
    runs.map((run, round) => (run.decode.ms - results.stock[round].decode.ms) / DECODED / layers),
    3,
  ),
});
console.table(Object.fromEntries(Object.entries(results).map(([name, runs]) => [name, row(runs)])));
await Promise.all(Object.values(models).map((model) => model.close()));
await cluster.close();
