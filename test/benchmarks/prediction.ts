// The planner's predictions against real runs of the real model, on the test network (needs root):
// npx tsx test/benchmarks/prediction.ts [--rounds 3] [--threads 1|all] [--type q8_0] [--only REGEX]
import { readFileSync } from "node:fs";
import { parseArgs } from "node:util";
import { formatTable } from "../../cli/output.js";
import { createNetwork } from "../support/network/network.js";
import { realModel } from "../support/real-model.js";

const SETUPS = {
  "alone, resident": "--placement local",
  "alone, 50% in memory": "--placement local --memory 50%",
  "alone, 25% in memory": "--placement local --memory 25%",
  "layers, 2 workers": "--placement layers",
  "striped, 2 workers": "--placement striped",
  "striped, 2 workers, 15% each": "--placement striped --memory 15% --worker-memory 15%",
};

const PROMPT = `A small town on a river has kept a ferry running for two hundred years. The council now wants to replace it
with a bridge. Write a long, balanced report, with the arguments on both sides and a recommendation.`;

const { values } = parseArgs({
  options: {
    rounds: { type: "string", default: "3" },
    type: { type: "string", default: "q8_0" },
    only: { type: "string", default: "" },
    threads: { type: "string", default: "1" },
  },
});
const model = await realModel(values.type);
const threads = values.threads === "all" ? [] : ["--threads", values.threads];
if (!model) process.exit(1);

const LIFETIME_MS = 1_800_000;
const network = await createNetwork({ hosts: 2, link: true, lifetimeMs: LIFETIME_MS });

async function titan(...args) {
  const { code, stdout, stderr } = await network.coordinator.titan([...args, ...threads, "--json"]);
  if (code !== 0) throw new Error(`titan ${args.join(" ")} failed: ${stderr}`);
  return JSON.parse(stdout);
}

const total = (fields) => fields.reduce((sum, field) => sum + Number(field), 0);

/** The processor time, in hundredths of a second, that has gone to other programs than this benchmark's. */
async function foreignTicks() {
  const [user, nice, system, , , , , steal] = readFileSync("/proc/stat", "utf8").split(/\s+/).slice(1);
  const pids = [process.pid, ...(await Promise.all(network.hosts.map((host) => host.pids()))).flat()];
  const own = pids.flatMap((pid) => readFileSync(`/proc/${pid}/stat`, "utf8").split(") ")[1].split(" ").slice(11, 15));
  return total([user, nice, system, steal]) - total(own);
}

/** The plan comes first, so that it knows nothing of the run that it predicts. */
async function compare(flags, promptTokens) {
  const [ticks, startMs] = [await foreignTicks(), performance.now()];
  const plan = await titan("plan", model, ...flags, "--prompt-tokens", promptTokens);
  const run = await titan("run", model, ...flags, "-p", PROMPT, "-n", 96, "--temp", 0);
  const foreignCores = (10 * ((await foreignTicks()) - ticks)) / (performance.now() - startMs);
  if (process.env.VERBOSE) console.error(JSON.stringify({ flags, foreignCores, plan, run }));
  return { predicted: plan.predicted, run, foreignCores };
}

const median = (numbers) => numbers.toSorted((a, b) => a - b)[numbers.length >> 1];

function cells(samples, key) {
  const ratios = samples.map(({ predicted, run }) => predicted[key] / run[key]);
  const spread = `${Math.min(...ratios).toFixed(2)} to ${Math.max(...ratios).toFixed(2)}`;
  const speeds = ["predicted", "run"].map((side) => median(samples.map((sample) => sample[side][key])).toFixed(1));
  return [speeds.join(" / "), `${median(ratios).toFixed(2)} (${spread})`];
}

try {
  await network.coordinator.titan(["init", ...network.hosts.map(({ address }) => address)]);
  for (const host of network.hosts) await host.startWorker({ args: threads, timeoutMs: LIFETIME_MS });
  const warmUp = await titan("run", model, "--placement", "local", "-p", PROMPT, "-n", 1);
  const setups = Object.entries(SETUPS).filter(([name]) => new RegExp(values.only).test(name));
  for (const [, flags] of setups) await titan("deploy", model, ...flags.split(" "));
  const samples = setups.map(() => []);
  for (let round = 0; round < Number(values.rounds); round++) {
    for (const [at, [, flags]] of setups.entries())
      samples[at].push(await compare(flags.split(" "), warmUp.prompt_tokens));
  }
  console.log(
    `${warmUp.prompt_tokens} prompt tokens; link ${JSON.stringify(network.link)}; predicted / measured tok/s`,
  );
  const rows = setups.map(([name], at) => [
    name,
    ...cells(samples[at], "gen_tps"),
    ...cells(samples[at], "prompt_tps"),
    median(samples[at].map(({ foreignCores }) => foreignCores)).toFixed(2),
  ]);
  process.stdout.write(formatTable(["SET-UP", "DECODE", "RATIO", "PREFILL", "RATIO", "CORES USED BY OTHERS"], rows));
} finally {
  await network.down();
}
