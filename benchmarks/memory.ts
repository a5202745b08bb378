// Each node's peak memory beyond its budget: npx tsx benchmarks/memory.ts [MODEL] [FLAGS OF titan run]...
import { titan } from "../test/support/cli.js";
import { PROSE } from "../test/support/prose.js";
import { benchModel, sized } from "./support/tiny.js";

const [path = await benchModel(), ...given] = process.argv.slice(2);
const SETTINGS = [
  ["--memory", "25%"],
  ["--local-workers", 2, "--memory", "15%", "--worker-memory", "15%"],
];
const megabytes = (bytes) => Math.round(bytes / 1e6);
const rows = [];
for (const flags of given.length > 0 ? [given] : SETTINGS) {
  const args = ["run", path, "--raw", "-p", sized(PROSE.repeat(2), "Hello"), "-n", 8, "--json", ...flags];
  const { code, stdout, stderr } = await titan(args, { cwd: process.cwd(), timeoutMs: 1_800_000 });
  if (code !== 0) throw new Error(stderr);
  const { admission, nodes, prompt_tokens, gen_tps } = JSON.parse(stdout);
  console.log(
    `${flags.join(" ")}: ${prompt_tokens} tokens in chunks of ${admission.chunk_tokens}, then ${gen_tps.toFixed(1)} tok/s`,
  );
  for (const [at, { name, budget_bytes, peak_rss_bytes }] of nodes.entries()) {
    const fixed = at === 0 ? admission.dense_bytes + admission.kv_bytes : 0;
    rows.push({
      name,
      "budget MB": megabytes(budget_bytes),
      "dense and KV": megabytes(fixed),
      peak: megabytes(peak_rss_bytes),
      beyond: megabytes(peak_rss_bytes - budget_bytes - fixed),
      predicted: at === 0 ? megabytes(admission.peak_bytes) : "",
    });
  }
}
console.table(rows);
