// Peak memory with an n-gram table of 28 GB, and plans for a model of Qwen3.8-Flash-Next's sizes. Both files are
// sparse, so the figures are of memory and not of speed: npx tsx benchmarks/lookup-table.ts
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { stringify } from "yaml";
import { sum } from "../core/statistics.js";
import { architectureMetadata } from "../models/generated/random-model.js";
import { tokenizerMetadata } from "../models/generated/tokenizer.js";
import { ggmlType } from "../models/gguf/ggml-types.js";
import { meta } from "../models/gguf/metadata.js";
import { PER_LAYER_TABLE } from "../models/layout.js";
import { titan } from "../test/support/cli.js";
import { ARCHITECTURE_KEYS, COMMON_KEYS } from "../test/support/generated/architectures.js";
import { hugeTable, writeHugeTableModel, writeSparse } from "../test/support/generated/huge-table.js";
import { listTensors } from "../test/support/generated/list-tensors.js";
import { PROSE } from "../test/support/prose.js";
import { cacheDir } from "../test/support/scratch.js";

const folder = mkdtempSync(join(cacheDir("generated"), "lookup-table-"));

async function output(...args) {
  const env = { TITAN_HOME: join(folder, "home") };
  const { code, signal, stdout, stderr } = await titan(args, { cwd: folder, env, timeoutMs: 600_000 });
  if (code !== 0) throw new Error(`titan ${args[0]} ended with ${signal ?? code}: ${stderr}`);
  return stdout;
}

async function measureMemory() {
  const path = join(folder, "table.gguf");
  await writeHugeTableModel(path, 28e9);
  const ways = { alone: [], "three stages": ["--local-workers", 2, "--placement", "stages"] };
  // The generated tokenizer takes nearly a token for each byte, and the context holds 2,048.
  const prompt = PROSE.slice(0, 1900);
  const rows = [];
  for (const [way, flags] of Object.entries(ways)) {
    const run = ["run", path, "--raw", "-p", prompt, "-n", 64, "--threads", 1, "--json", ...flags];
    const { nodes, tokens, prompt_tokens } = JSON.parse(await output(...run));
    const peaks = nodes.map((node) => Math.round(node.peak_rss_bytes / 1e6));
    rows.push({
      way,
      prompt: prompt_tokens,
      answer: tokens.length,
      "peak MB": peaks.join(" + "),
      "in all": sum(peaks),
    });
  }
  console.table(rows);
}

/** About 55 GB and a table of 28.8 GB. The shapes are chosen to give those sizes, and are not the model's own. */
async function writeFlashSized(path) {
  const [blocks, width, experts, listedExperts] = [48, 2560, 512, 12];
  const keys = {
    ...COMMON_KEYS,
    ...ARCHITECTURE_KEYS.qwen4exp,
    ...hugeTable(width, 1e5).keys,
    vocab_size: 248_320,
    context_length: 262_144,
    block_count: blocks,
    embedding_length: width,
    expert_count: listedExperts,
    expert_used_count: 10,
    expert_feed_forward_length: 640,
    expert_shared_feed_forward_length: 640,
    full_attention_interval: 4,
    "attention.compress_ratios": Array(blocks).fill(4),
    "attention.head_count": 16,
    "attention.key_length": 128,
    "attention.value_length": 128,
    "ssm.inner_size": 4096,
    "ssm.time_step_rank": 32,
    "ssm.group_count": 16,
  };
  const table = hugeTable(width, 28.8e9);
  const listed = { ...architectureMetadata("qwen4exp", keys), "tokenizer.ggml.model": meta.string("no_vocab") };
  // llama.cpp would load a fused matrix in a block of full attention too, but not compute with it.
  const optional = (at) => ["ffn_gate_exps", "ffn_up_exps", ...(at % 4 === 3 ? [] : ["attn_qkv", "attn_gate"])];
  const names = Array.from({ length: blocks }, (_, at) =>
    optional(at).map((name) => `blk.${at}.${name}.weight`),
  ).flat();
  const tensors = [...(await listTensors(listed, ["output.weight", ...names]))].map(([name, shape]) => {
    if (name === PER_LAYER_TABLE) return table.tensor;
    const routed = /_exps\.|ffn_gate_inp\./.test(name);
    const matrix = shape.length === 2 && shape[0] % 32 === 0 && !/ffn_gate_inp|norm/.test(name);
    const type = /down_exps/.test(name) ? "iq4_nl" : /_exps/.test(name) ? "iq3_xxs" : matrix ? "iq4_nl" : "f32";
    return { name, type: ggmlType(type).id, shape: routed ? shape.with(-1, experts) : shape };
  });
  const metadata = architectureMetadata("qwen4exp", { ...keys, ...table.keys, expert_count: experts });
  writeSparse(path, { ...metadata, ...tokenizerMetadata(keys.vocab_size) }, tensors);
}

async function planOnPaper() {
  const path = join(folder, "flash-sized.gguf");
  await writeFlashSized(path);
  const machine = { chip: "M4", memory: "16 GB" };
  for (const names of [[], ["second", "third"]]) {
    const cluster = { version: 1, coordinator: { machine }, workers: names.map((name) => ({ name, machine })) };
    writeFileSync(join(folder, "macs.yaml"), stringify(cluster, { aliasDuplicateObjects: false }));
    console.log(await output("plan", path, "--paper", "--cluster", "macs.yaml"));
  }
}

try {
  await measureMemory();
  await planOnPaper();
} finally {
  rmSync(folder, { recursive: true });
}
