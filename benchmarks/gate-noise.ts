// How often a speed gate calls an arm slower than itself, with no tolerance at all:
// npx tsx benchmarks/gate-noise.ts [RUNS] [REPEATS]
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { titan } from "../test/support/cli.js";
import { generatedModel } from "../test/support/generated-models.js";
import { sized } from "./support/tiny.js";

const [runs = sized(20, 1), repeats = sized(3, 1)] = process.argv.slice(2).map(Number);
const home = mkdtempSync(join(tmpdir(), "titan-noise-"));
const file = join(home, "gates.yaml");
const gates = ["gen_tps", "prompt_tps"].map((metric) => ({ name: metric, metric, arm: "a", relative_to: "b", min: 1 }));
writeFileSync(
  file,
  JSON.stringify({ repeats, ...sized({}, { prompts: 1, length: 4 }), arms: { a: {}, b: {} }, gates }),
);
const model = await generatedModel("qwen3moe");
const counts = Object.fromEntries(gates.map(({ name }) => [name, { pass: 0, inconclusive: 0, fail: 0 }]));
try {
  for (let run = 0; run < runs; run++) {
    const { stdout } = await titan(["gate", model, file, "--threads", 1, "--json"], {
      cwd: home,
      env: { TITAN_HOME: home },
    });
    for (const { name, verdict } of JSON.parse(stdout).gates) counts[name][verdict]++;
  }
  console.table(counts);
} finally {
  rmSync(home, { recursive: true });
}
