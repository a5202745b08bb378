// What Titan costs when nothing is read from disk: npx tsx test/benchmarks/resident.ts [MODEL] [ROUNDS] [THREADS] [ARMS]
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { readLayout } from "../../coordinator/models/read-layout.js";
import { defaultThreads } from "../../native/threads.js";
import { tokenize } from "../support/logits.js";
import { PROSE } from "../support/prose.js";
import { realModel } from "../support/real-model.js";
import { decode, loadSettled, prefill } from "./support/feeding.js";
import { interleave, ratios, spread } from "./support/rounds.js";

const [PROMPT, DECODED] = [128, 24];
const path = process.argv[2] ?? (await realModel());
const rounds = Number(process.argv[3] ?? 5);
const threads = Number(process.argv[4] ?? defaultThreads());
const tokens = await tokenize(path, PROSE);
const { layers } = await readLayout(path);

const folder = mkdtempSync(join(tmpdir(), "titan-benchmark-"));
const file = join(folder, "plan.yaml");
writeFileSync(
  file,
  JSON.stringify({ version: 1, layers: layers.map(({ index }) => ({ layer: index, experts: { "local-1": "all" } })) }),
);
const SETTINGS = {
  stock: { stock: true },
  auto: {},
  slots: { capacity: layers[0].expertCount },
  remote: { localWorkers: 1, placement: { file }, memory: { kind: "share", share: 0.1 } },
};
const names = ["stock", ...(process.argv[5] ?? "auto,slots,remote").split(",")];
const models = {};
for (const name of names) {
  const startMs = performance.now();
  models[name] = await loadSettled(path, { threads, ...SETTINGS[name] });
  console.error(`${name} loaded in ${((performance.now() - startMs) / 1000).toFixed(1)} s`);
}
rmSync(folder, { recursive: true });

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
const perLayer = (ms) => ms / DECODED / layers.length;
for (const name of ["slots", "remote"].filter((one) => one in results)) {
  const added = results[name].map(({ decode }, round) => perLayer(decode.ms - results.stock[round].decode.ms));
  console.log(`ms added to a layer of decoding, ${name}: ${spread(added, 3)}`);
}
if (results.remote) {
  const trips = results.remote.map(({ decode }) => perLayer(decode.servingMs - decode.nodes[1].computeMs));
  console.log(`ms of a remote layer outside the worker's kernel: ${spread(trips, 3)}`);
}
