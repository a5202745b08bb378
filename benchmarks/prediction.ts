// The planner's predictions against warm runs of the real model, on the test network (needs root):
// npx tsx benchmarks/prediction.ts [--rounds 3] [--threads 1|all] [--type q8_0] [--only REGEX]

import { parseArgs } from "node:util";
import { formatTable } from "../cli/output.js";
import { median } from "../core/statistics.js";
import { summary, withLab } from "./planner/lab.js";
import { benchModel, sized } from "./support/tiny.js";

const SETUPS = {
  "alone, resident": "--placement local",
  "alone, 50% in memory": "--placement local --memory 50%",
  "alone, 25% in memory": "--placement local --memory 25%",
  layers: "--placement layers",
  striped: "--placement striped",
  "striped, 15% each": "--placement striped --memory 15% --worker-memory 15%",
  stages: "--placement stages",
  "stages, 15% each": "--placement stages --memory 15% --worker-memory 15%",
};

const PROMPT = `A small town on a river has kept a ferry running for two hundred years. The council now wants to replace it
with a bridge. Write a long, balanced report, with the arguments on both sides and a recommendation.`;

const text = (value) => ({ type: "string", default: value });
const { values } = parseArgs({
  options: { rounds: text(sized("3", "1")), threads: text("1"), type: text("q8_0"), only: text(sized("", "15% each")) },
});
const model = await benchModel(values.type);
if (!model) process.exit(1);

const decodeTotal = ({ nodes }, ...keys) =>
  nodes.reduce((sum, node) => keys.reduce((s, key) => s + node.decode[key], sum), 0);

function speedCells(samples, predictedKey, measuredKey) {
  const pairs = samples.map(({ prediction, run }) => [prediction[predictedKey], run[measuredKey]]);
  const speeds = [0, 1].map((side) => median(pairs.map((pair) => pair[side])).toFixed(1));
  return [speeds.join(" / "), summary(pairs.map(([predicted, measured]) => predicted / measured))];
}

function cacheCells({ prediction, run }) {
  const asked = decodeTotal(run, "resident_hits", "prefetch_hits", "misses");
  const hits = [prediction.hitRate, asked ? decodeTotal(run, "resident_hits") / asked : 1];
  const bytes = [prediction.diskBytesPerToken, decodeTotal(run, "disk_bytes") / run.per_token.length];
  return [hits.map((rate) => rate.toFixed(2)).join(" / "), bytes.map((count) => Math.round(count / 1e6)).join(" / ")];
}

await withLab(model, values.threads, async (lab) => {
  const setups = Object.entries(SETUPS).filter(([name]) => new RegExp(values.only).test(name));
  const rounds = [];
  const arms = setups.map(([, flags]) => flags);
  while (rounds.length < Number(values.rounds)) rounds.push(await lab.run(PROMPT, sized(64, 4), arms));
  const rows = setups.map(([name], at) => {
    const samples = rounds.map((round) => round[at]);
    const decode = speedCells(samples, "decodeTokensPerSec", "gen_tps");
    return [
      name,
      ...decode,
      ...speedCells(samples, "prefillTokensPerSec", "prompt_tps"),
      ...cacheCells(samples.at(-1)),
    ];
  });
  console.log(
    `Predicted / measured. Cores used by other programs: ${summary(rounds.map(([first]) => first.foreignCores))}`,
  );
  process.stdout.write(formatTable(["SET-UP", "DECODE", "RATIO", "PREFILL", "RATIO", "HITS", "DISK MB/TOKEN"], rows));
});
