// The peak memory of `titan import` at the size of published models: npx tsx benchmarks/import.ts [FOLDER...]
// It writes up to 5 GB at a time, or 19 GB with --whole, which takes all of Qwen3's layers instead of the first few.
import { spawnSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, join } from "node:path";
import { parseArgs } from "node:util";
import { cliScript } from "../core/paths.js";
import { formatBytes, formatDuration } from "../core/units.js";
import { OLMOE_7B, QWEN3_30B, writeFullSize } from "../test/import/full-size.js";
import { sized } from "./support/tiny.js";

const LIMIT_BYTES = 1e9;
const REPORT_PEAK = 'data:text/javascript,process.on("exit", () => console.log(process.resourceUsage().maxRSS * 1024))';

const { values, positionals } = parseArgs({ options: { whole: { type: "boolean" } }, allowPositionals: true });
const scratch = mkdtempSync(join(tmpdir(), "titan-import-"));

function measure(label, folder) {
  const output = join(scratch, "model.gguf");
  const startMs = performance.now();
  const command = ["--import", REPORT_PEAK, cliScript, "import", folder, "-o", output, "--json"];
  const { status, stdout, stderr } = spawnSync(process.execPath, command, { encoding: "utf8", timeout: 3_600_000 });
  const time = formatDuration(performance.now() - startMs);
  if (status !== 0) throw new Error(stderr);
  rmSync(output);
  const [, report, peak] = /^(.*)\n(\d+)\n$/s.exec(stdout);
  const { type, bytes } = JSON.parse(report);
  console.log(`${label}: ${formatBytes(bytes)} as ${type} in ${time}, peak memory ${formatBytes(Number(peak))}`);
  if (Number(peak) >= LIMIT_BYTES) process.exitCode = 1;
}

try {
  for (const folder of positionals) measure(basename(folder), folder);
  const cases = [
    ["OLMoE-1B-7B, MLX 4-bit", OLMOE_7B, { layers: 16 }],
    ["Qwen3-30B-A3B, MLX 4-bit", QWEN3_30B, { layers: 2 }],
    ["Qwen3-30B-A3B, MLX 4-bit", QWEN3_30B, { layers: values.whole ? 48 : 12 }],
    ["Qwen3-30B-A3B, bf16", QWEN3_30B, { layers: 4, mlx: false }],
  ] as const;
  const small = { ...OLMOE_7B, config: { ...OLMOE_7B.config, vocab_size: 512, num_experts: 8, intermediate_size: 64 } };
  for (const [label, model, options] of sized(cases, [["A small OLMoE", small, { layers: 1 }]])) {
    const folder = join(scratch, "checkpoint");
    const bytes = writeFullSize(folder, model, options);
    measure(`${label}, ${options.layers} layers of zeros, ${formatBytes(bytes)}`, folder);
  }
} finally {
  rmSync(scratch, { recursive: true, force: true });
}
