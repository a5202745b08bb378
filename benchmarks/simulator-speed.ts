// The simulator's speed on one core, and its growth at ten times the trace: npx tsx benchmarks/simulator-speed.ts
import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { formatTable } from "../cli/output.js";
import { median } from "../core/statistics.js";
import { readTraces } from "../lab/traces/read-traces.js";
import { simulate } from "../lab/traces/simulate.js";
import { saved, skewedTrace } from "../test/traces/synthetic.js";
import { sized } from "./support/tiny.js";

/** Qwen3-30B's shape. The usual trace has 16 prompts. */
const SHAPE = { layers: sized(48, 4), experts: 128, k: 8, tokens: sized(200, 10) };
const SETTINGS = {
  decay: {},
  lru: { policy: ["lru"] },
  "lru, 32 slots": { policy: ["lru"], capacity: [32], memory: [] },
  belady: { policy: ["belady"] },
  oracle: { predictor: [{ kind: "oracle", depth: 1 }] },
  "3 workers": { workers: [3], memory: [{ kind: "share", share: 0.1 }] },
};

async function measure(folder, names) {
  const baseBytes = process.memoryUsage().rss;
  const startMs = performance.now();
  const trace = await readTraces([folder]);
  const readMs = performance.now() - startMs;
  const rates = {};
  for (const name of names) {
    const fromMs = performance.now();
    const { results } = await simulate(trace, {
      memory: [{ kind: "share", share: 0.25 }],
      expertSize: 3.5e6,
      ...SETTINGS[name],
    });
    rates[name] = results[0].accesses / (performance.now() - fromMs) / 1000;
  }
  return { readMs, rates, grownBytes: 1024 * process.resourceUsage().maxRSS - baseBytes };
}

if (process.argv[2]) {
  process.stdout.write(JSON.stringify(await measure(process.argv[2], process.argv.slice(3))));
} else {
  const folder = mkdtempSync(join(tmpdir(), "titan-traces-"));
  const usual = skewedTrace({ ...SHAPE, prompts: 16 });
  const inChild = (times, names) =>
    JSON.parse(
      execFileSync(process.execPath, [...process.execArgv, process.argv[1], join(folder, `${times}`), ...names]),
    );
  for (const times of [1, 10]) {
    const prompts = Array.from({ length: 16 * times }, (_, at) => ({ ...usual.prompts[at % 16], name: `p${at}` }));
    await saved({ ...usual, prompts }, join(folder, `${times}`));
  }
  const runs = sized([1, 2, 3], [1]).map(() => inChild(1, Object.keys(SETTINGS)));
  const spread = (name) => {
    const speeds = runs.map(({ rates }) => rates[name]);
    return [Math.min(...speeds), median(speeds), Math.max(...speeds)].map((rate) => rate.toFixed(1));
  };
  process.stdout.write(
    formatTable(
      ["setting", "M accesses/s: least", "median", "most"],
      Object.keys(SETTINGS).map((name) => [name, ...spread(name)]),
    ),
  );
  const growth = [1, 10].map((times) => {
    const { readMs, rates, grownBytes } = inChild(times, ["decay", "belady"]);
    return [
      16 * SHAPE.tokens * times,
      readMs.toFixed(0),
      rates.decay.toFixed(1),
      rates.belady.toFixed(1),
      (grownBytes / 1e6).toFixed(0),
    ];
  });
  process.stdout.write(formatTable(["tokens", "read ms", "decay M/s", "belady M/s", "memory MB"], growth));
  rmSync(folder, { recursive: true });
}
