// Streaming against its bound, and what prefetching gives: npx tsx benchmarks/streaming.ts [MODEL] [ROUNDS] [TOKENS]

import { hitRate, timeSplit } from "../coordinator/inference/usage.js";
import { median, sum } from "../core/statistics.js";
import { readLayout } from "../models/read-layout.js";
import { addon } from "../native/addon.js";
import { tokenize } from "../test/support/logits.js";
import { PROSE } from "../test/support/prose.js";
import { decode, loadSettled, prefill } from "./support/feeding.js";
import { interleave, ratios, spread } from "./support/rounds.js";
import { benchModel, sized } from "./support/tiny.js";

const PROMPT = 16;
const LONG_PROMPT = sized(512, 32);
const THREADS = sized({}, { threads: 1 });
const path = process.argv[2] ?? (await benchModel());
const [rounds = sized(5, 1), count = sized(16, 2)] = process.argv.slice(3).map(Number);
const tokens = await tokenize(path, PROSE);
const budget = (share) => ({ ...THREADS, memory: { kind: "share", share } });
const PREFETCH = { off: { predictor: "none" }, on: {}, wrong: { predictor: "inverse" } };

const resident = await loadSettled(path, { ...THREADS, capacity: (await readLayout(path)).layers[0].expertCount });
const rows = {};
for (const share of [0.25, 0.5]) {
  const models = { resident };
  for (const [name, options] of Object.entries(PREFETCH))
    models[name] = await loadSettled(path, { ...budget(share), ...options });
  for (const model of Object.values(models)) {
    await prefill(model, tokens, PROMPT);
    await decode(model, tokens, PROMPT, count);
  }
  const arm = (model) => (round) => decode(model, tokens, PROMPT + (round + 1) * count, count);
  const arms = Object.fromEntries(Object.entries(models).map(([name, model]) => [name, arm(model)]));
  const results = await interleave({ ...arms, disk: () => addon().measureDiskRead(path, sized(300, 10)) }, rounds);
  // The parts of the bound come from where nothing disturbs them: compute with all resident, misses with no prefetch.
  const boundMs = results.resident.map((run, round) => {
    const { denseMs, expertMs } = timeSplit(run);
    return denseMs + Math.max(expertMs, (1000 * results.off[round].nodes[0].diskBytes) / results.disk[round]);
  });
  console.log(
    `${share}: disk ${spread(results.disk.map((rate) => rate / 1e9))} GB/s; resident ${spread(
      results.resident.map(({ rate }) => rate),
      1,
    )} tok/s`,
  );
  for (const name of Object.keys(PREFETCH)) {
    const runs = results[name];
    const total = (figure) => sum(runs.map((run) => figure(run)));
    const part = (top, bottom) => (total(bottom) ? (total(top) / total(bottom)).toFixed(2) : "");
    const split = ["denseMs", "expertMs", "diskWaitMs"].map((key) =>
      median(runs.map((run) => timeSplit(run)[key] / count)).toFixed(1),
    );
    rows[`${share} ${name}`] = {
      "tok/s": spread(
        runs.map(({ rate }) => rate),
        1,
      ),
      "/ off": spread(ratios(runs, results.off, ({ rate }) => rate)),
      "time / bound": spread(runs.map(({ ms }, round) => ms / boundMs[round])),
      "dense, experts, wait": split.join(" "),
      hits: median(runs.map(({ nodes }) => hitRate(nodes[0]))).toFixed(2),
      recall: part(
        (run) => run.guessedRight,
        (run) => run.guessedFor,
      ),
      "reads used": part(
        (run) => run.nodes[0].prefetchUsed,
        (run) => run.nodes[0].prefetchIssued,
      ),
    };
    await models[name].close();
  }
}
console.table(rows);

const quarter = await loadSettled(path, budget(0.25));
const prefills = await interleave(
  { resident: () => prefill(resident, tokens, LONG_PROMPT), quarter: () => prefill(quarter, tokens, LONG_PROMPT) },
  Math.ceil(rounds / 2),
);
console.log(
  `${LONG_PROMPT}-token prefill at a quarter: ${spread(
    prefills.quarter.map(({ rate }) => rate),
    1,
  )} tok/s`,
);
console.log(`  over all resident: ${spread(ratios(prefills.quarter, prefills.resident, ({ rate }) => rate))}`);
await Promise.all([resident.close(), quarter.close()]);
