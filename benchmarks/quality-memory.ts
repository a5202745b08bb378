// The peak memory of `titan quality` on a corpus, and on one of ten times the size.
//   npx tsx benchmarks/quality-memory.ts [MODEL.gguf] [CHARACTERS] [WINDOW]
import { execFile } from "node:child_process";
import { mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import { cliScript, packageRoot } from "../core/paths.js";
import { formatBytes } from "../core/units.js";
import { generatedModel } from "../test/support/generated-models.js";
import { sized } from "./support/tiny.js";

const [
  model = await generatedModel("qwen3moe", { layers: 1 }),
  characters = sized("100000", "200"),
  window = sized("512", "64"),
] = process.argv.slice(2);
const PRINT_PEAK = 'data:text/javascript,process.on("exit",()=>console.error("peak",process.resourceUsage().maxRSS))';
const prose = await readFile(join(packageRoot, "corpora", "prose.txt"), "utf8");
const home = await mkdtemp(join(tmpdir(), "titan-memory-"));
try {
  for (const length of [Number(characters), 10 * Number(characters)]) {
    const corpus = join(home, "corpus.txt");
    await writeFile(corpus, "".padEnd(length, prose));
    const args = ["quality", model, model, "--corpus", corpus, "--ctx", window, "--threads", "1", "--json"];
    const { stdout, stderr } = await promisify(execFile)(
      process.execPath,
      ["--import", PRINT_PEAK, cliScript, ...args],
      {
        env: { ...process.env, TITAN_HOME: await mkdtemp(join(home, "state-")) },
        timeout: 20 * 60_000,
      },
    );
    const [{ tokens, kl_mean, top1_agreement }] = JSON.parse(stdout).results;
    const peak = formatBytes(1024 * Number(/^peak (\d+)/m.exec(stderr)[1]));
    console.log(`${tokens} tokens scored: peak ${peak}; against itself, KL ${kl_mean} and agreement ${top1_agreement}`);
  }
} finally {
  await rm(home, { recursive: true, force: true });
}
