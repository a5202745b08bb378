// Compares `titan quality` with llama.cpp's llama-perplexity on the same tokens.
//   npx tsx benchmarks/perplexity.ts LLAMA_PERPLEXITY REFERENCE.gguf VARIANT.gguf [WINDOWS] [THREADS]
import { execFile } from "node:child_process";
import { mkdtemp, readFile, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import { formatTable } from "../cli/output.js";
import { withProbe } from "../coordinator/inference/model-file.js";
import { cliScript } from "../core/paths.js";
import { openCorpora } from "../lab/quality/corpus.js";
import { windowsOf } from "../lab/quality/windows.js";
import { readLayout } from "../models/read-layout.js";
import { benchModel, TINY } from "./support/tiny.js";

const WINDOW = 512;
// llama-perplexity is not part of Titan's build, so the tiny form has only Titan's column.
const tinyArguments = async () => [undefined, await benchModel(), await benchModel(), "1"];
const [program, reference, variant, windows = "4", threads = "1"] = TINY
  ? await tinyArguments()
  : process.argv.slice(2);
if (!variant) throw new Error("usage: perplexity.ts LLAMA_PERPLEXITY REFERENCE.gguf VARIANT.gguf [WINDOWS] [THREADS]");
const run = (file, args) => promisify(execFile)(file, args.map(String), { timeout: 20 * 60_000, maxBuffer: 1e8 });
const [corpus] = await openCorpora(["prose"]);
const folder = await mkdtemp(join(tmpdir(), "titan-perplexity-"));
const base = join(folder, "logits");

async function llama(model, ...more) {
  if (!program) return () => undefined;
  const shape = [
    "-c",
    WINDOW,
    "-b",
    WINDOW,
    "--chunks",
    windows,
    "-t",
    threads,
    "-ngl",
    0,
    "--no-repack",
    "--no-escape",
  ];
  const { stdout, stderr } = await run(program, [
    "-m",
    model,
    "-f",
    corpus.path,
    ...shape,
    "--kl-divergence-base",
    base,
    ...more,
  ]);
  return (label) => Number(new RegExp(`${label}\\s*[:=]\\s*([-\\d.]+)`).exec(stdout + stderr)?.[1]);
}

/** The file starts with 8 letters, the window, the vocabulary's size and the count of windows. Then come the tokens. */
async function checkSameTokens() {
  const stored = program ? await readFile(base) : undefined;
  let at = 20;
  await withProbe(await readLayout(reference), {}, async (probe) => {
    for await (const window of windowsOf(probe, corpus, { windowTokens: WINDOW, maxWindows: Number(windows) })) {
      // A window's first token may have been replaced by the start token.
      if (stored && window.some((token, place) => place > 0 && token !== stored.readInt32LE(at + 4 * place)))
        throw new Error("the tokens differ");
      at += 4 * WINDOW;
    }
  });
}

try {
  const ofReference = await llama(reference);
  await checkSameTokens();
  const ofVariant = await llama(variant, "--kl-divergence");
  const flags = [
    "--corpus",
    corpus.path,
    "--ctx",
    WINDOW,
    "--windows",
    windows,
    "--threads",
    threads,
    "--backend",
    "cpu",
  ];
  const [own] = JSON.parse(
    (await run(process.execPath, [cliScript, "quality", reference, variant, ...flags, "--json"])).stdout,
  ).results;
  const rows = [
    ["reference perplexity", own.reference_perplexity, ofReference("Final estimate: PPL")],
    ["variant perplexity", own.perplexity, ofVariant("Mean PPL\\(Q\\)")],
    ["KL mean", own.kl_mean, ofVariant("Mean\\s+KLD")],
    ["KL median", own.kl_median, ofVariant("Median\\s+KLD")],
    ["KL p90", own.kl_p90, ofVariant("90\\.0%\\s+KLD")],
    ["KL p99", own.kl_p99, ofVariant("99\\.0%\\s+KLD")],
    ["top-1 agreement", own.top1_agreement, ofVariant("Same top p") / 100],
  ].map(([name, ours, theirs]) => [
    name,
    ours.toPrecision(5),
    ...(program ? [theirs.toPrecision(5), `${(100 * (ours / theirs - 1)).toFixed(2)}%`] : []),
  ]);
  console.log(formatTable([`${own.tokens} tokens`, "titan quality", "llama-perplexity", "difference"], rows));
} finally {
  await rm(folder, { recursive: true, force: true });
}
