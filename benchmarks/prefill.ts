// Long prompts with a quarter of the experts in memory, and a prompt through slots that hold them all:
// npx tsx benchmarks/prefill.ts [ROW]... [--model FILE] [--layers N] [--rounds N]
import { spawn } from "node:child_process";
import { parseArgs } from "node:util";
import { describeNodes, peakRssBytes } from "../coordinator/inference/nodes.js";
import { sum } from "../core/statistics.js";
import { readLayout } from "../models/read-layout.js";
import { addon } from "../native/addon.js";
import { watchChild } from "../test/support/cli.js";
import { generatedModel, QWEN3_30B_SHAPE } from "../test/support/generated-models.js";
import { variedTokens } from "../test/support/varied-tokens.js";
import { decode, loadSettled, prefill } from "./support/feeding.js";
import { interleave, ratios, spread } from "./support/rounds.js";
import { sized, TINY } from "./support/tiny.js";

const share = (part) => ({ kind: "share", share: part });
const ONE_NODE = { memory: share(1 / 4) };
const THREE_NODES = { localWorkers: 2, memory: share(1 / 12), workerMemory: share(1 / 12) };
/** With `against`, the prompt is also read in the steps that need no loan. */
const ROWS = {
  "one-node": { tokens: 4000, options: ONE_NODE, against: true },
  "one-node-16k": { tokens: 16_000, options: ONE_NODE },
  workers: { tokens: 4000, options: { ...THREE_NODES, placement: "striped" } },
  "workers-16k": { tokens: 16_000, options: { ...THREE_NODES, placement: "striped" } },
  stages: { tokens: 4000, options: { ...THREE_NODES, placement: "stages" } },
  "stages-16k": { tokens: 16_000, options: { ...THREE_NODES, placement: "stages" } },
};
const DECODED = 16;

const text = { type: "string" };
const { values: flags, positionals } = parseArgs({
  allowPositionals: true,
  options: { model: text, layers: text, rounds: text, child: text },
});
const shape = { ...QWEN3_30B_SHAPE, layers: Number(flags.layers ?? 48), expertType: "q4_0", context: 32_768 };
const path = flags.model ?? (await generatedModel("qwen3moe", TINY ? {} : shape));
const layout = await readLayout(path);
const rounds = Number(flags.rounds ?? sized(3, 1));
const tokensOf = (count) => variedTokens(count, sized(40_000, 320));

/** A node's dense weights and KV cache. */
function fixedBytes({ plan: { admission, context }, topology }, node) {
  if (node === 0) return admission.denseBytes + admission.kvBytes;
  const { first = 0, end = 0 } = topology.placement.stages?.find((stage) => stage.node === node) ?? {};
  const kvBytes = (context.contextTokens * layout.kvBytesPerToken * (end - first)) / layout.blockCount;
  return sum(layout.blockDenseBytes.slice(first, end)) + kvBytes;
}

/** The bytes count from an empty cache until the answer has begun, and whatever was lent is filled again. */
async function readPrompt({ tokens: count, options }) {
  const model = await loadSettled(path, { ctx: count + 256, promptTokens: count, ...options });
  const tokens = tokensOf(count + DECODED);
  const { rate } = await prefill(model, tokens, count);
  await decode(model, tokens, count, 1);
  await model.settle();
  const readBytes = sum(model.usage().nodes.map(({ diskBytes }) => diskBytes));
  const peaks = await peakRssBytes(model);
  const beyond = describeNodes(model).map(({ budgetBytes }, at) => peaks[at] - budgetBytes - fixedBytes(model, at));
  await model.close();
  const { chunkTokens, loan } = model.plan.engineContext;
  return { rate, readBytes, chunkTokens, loan, beyond };
}

/** In a process of its own, which has its own peak. */
async function inChild(job) {
  const words = [...process.execArgv, process.argv[1], "--model", path, "--child", JSON.stringify(job)];
  const child = spawn(process.execPath, [...words, ...(TINY ? ["--tiny"] : [])], { timeout: 3_600_000 });
  const { code, stdout, stderr } = await watchChild(child).done;
  if (code !== 0) throw new Error(stderr);
  return JSON.parse(stdout);
}

async function streamed(name, { tokens, options, against }) {
  const job = { tokens: sized(tokens, tokens / 16), options };
  let chunk;
  const long = async () => {
    const run = await inChild(job);
    chunk = run.loan?.fromTokens ?? run.chunkTokens;
    return run;
  };
  const arms = { [name]: long };
  if (against) arms["with no loan"] = () => inChild({ ...job, options: { ...options, chunk } });
  const results = await interleave(arms, against ? rounds : 1);
  const onCpu = addon().describeDevice("auto").backend === "cpu";
  for (const [arm, runs] of Object.entries(results)) {
    const each = (figure, digits) => spread(runs.map(figure), digits);
    const figures = [
      `${job.tokens} tokens, up to ${runs[0].chunkTokens} at once`,
      `reads ${each(({ readBytes }) => readBytes / layout.expertBytes)} times the experts`,
      `${each(({ rate }) => rate, 0)} tok/s`,
      ...(onCpu ? [`peak beyond the budget ${runs[0].beyond.map((bytes) => Math.round(bytes / 1e6))} MB`] : []),
    ];
    console.log(`${arm}: ${figures.join("; ")}`);
  }
  if (against) console.log(`  speed, with over without: ${spread(ratios(...Object.values(results), (r) => r.rate))}`);
}

/** With `capacity`, a layer is one bank. A shared arena mixes them, and is one slot short, or layers would stay whole. */
async function resident() {
  const ways = {
    stock: { stock: true },
    slots: { capacity: layout.layers[0].expertCount },
    "shared slots": { memory: { kind: "bytes", bytes: layout.expertBytes - 1 }, chunk: 512, cold: false },
  };
  const count = sized(2048, 64);
  const tokens = tokensOf(count);
  const models = {};
  for (const [name, options] of Object.entries(ways)) {
    models[name] = await loadSettled(path, { ctx: 2304, ...options });
    await prefill(models[name], tokens, count);
  }
  const arms = Object.entries(models).map(([name, model]) => [name, () => prefill(model, tokens, count)]);
  const results = await interleave(Object.fromEntries(arms), 2 * rounds + 1);
  for (const [name, runs] of Object.entries(results)) {
    const rates = runs.map(({ rate }) => rate);
    console.log(`${name}: ${spread(rates, 0)} tok/s; ${spread(ratios(runs, results.stock, (r) => r.rate))} of stock`);
    await models[name].close();
  }
}

if (flags.child) {
  console.log(JSON.stringify(await readPrompt(JSON.parse(flags.child))));
} else {
  for (const name of positionals.length > 0 ? positionals : [...Object.keys(ROWS), "resident"]) {
    if (name !== "resident" && !ROWS[name]) throw new Error(`choose among ${Object.keys(ROWS).join(", ")}, resident`);
    await (name === "resident" ? resident() : streamed(name, ROWS[name]));
  }
}
