// What Titan costs when nothing is read from disk: npx tsx benchmarks/resident.ts [MODEL] [ROUNDS] [THREADS] [ARMS]
import { readLayout } from "../models/read-layout.js";
import { defaultThreads } from "../native/threads.js";
import { tokenize } from "../test/support/logits.js";
import { PROSE } from "../test/support/prose.js";
import { decode, loadSettled, prefill } from "./support/feeding.js";
import { interleave, ratios, spread } from "./support/rounds.js";
import { benchModel, sized } from "./support/tiny.js";

const [PROMPT, DECODED] = sized([128, 24], [8, 2]);
const path = process.argv[2] ?? (await benchModel());
const rounds = Number(process.argv[3] ?? sized(5, 1));
const threads = Number(process.argv[4] ?? sized(defaultThreads(), 1));
const tokens = await tokenize(path, PROSE);
const { layers } = await readLayout(path);

const SETTINGS = {
  stock: { stock: true },
  auto: {},
  slots: { capacity: layers[0].expertCount },
};
const names = ["stock", ...(process.argv[5] ?? "auto,slots").split(",")];
const models = {};
for (const name of names) {
  const startMs = performance.now();
  models[name] = await loadSettled(path, { threads, ...SETTINGS[name] });
  console.error(`${name} loaded in ${((performance.now() - startMs) / 1000).toFixed(1)} s`);
}

const arm = (model) => async () => ({
  prefill: await prefill(model, tokens, PROMPT),
  decode: await decode(model, tokens, PROMPT, DECODED),
});
const arms = Object.fromEntries(Object.entries(models).map(([name, model]) => [name, arm(model)]));
await interleave(arms, 1);
const results = await interleave(arms, rounds);
await Promise.all(Object.values(models).map((model) => model.close()));

const rows = Object.entries(results).map(([name, runs]) => [
  name,
  Object.fromEntries(
    ["prefill", "decode"].flatMap((phase) => [
      [
        `${phase} tok/s`,
        spread(
          runs.map((run) => run[phase].rate),
          1,
        ),
      ],
      [`${phase} / stock`, spread(ratios(runs, results.stock, (run) => run[phase].rate))],
    ]),
  ),
]);
console.table(Object.fromEntries(rows));
if (results.slots) {
  const addedMs = results.slots.map(({ decode }, round) => decode.ms - results.stock[round].decode.ms);
  const perLayer = addedMs.map((ms) => ms / DECODED / layers.length);
  console.log(`ms that slots add to a layer of decoding: ${spread(perLayer, 3)}`);
}
