import { formatBytes } from "../../core/units.js";
import { type Block, type Cell, formatNumber, formatPercent, type Section, type Table } from "../common/document.js";
import type { QualityResult, VariantResult } from "./compare.js";
import type { Scores } from "./statistics.js";
import { readResult } from "./stored-result.js";

const signed = (text: string): string => (/^[-0]$|^-|^0%$/.test(text) ? text : `+${text}`);
const labelOf = ({ name, lossy }: VariantResult): string => (lossy ? `${name} (lossy)` : name);

function scoreCells(scores: Scores): Cell[] {
  return [
    scores.perplexity.toFixed(3),
    signed(formatPercent(scores.perplexity_change)),
    `${signed(scores.nll_change.toFixed(4))} ± ${scores.nll_change_se.toFixed(4)}`,
    formatPercent(scores.top1_agreement),
    scores.kl_mean,
    scores.kl_median,
    scores.kl_p90,
    scores.kl_p99,
  ];
}

function corpusSection(
  { results }: QualityResult,
  { name, tokens, reference_perplexity }: Scores & { name: string },
  at: number,
): Section {
  const header = ["variant", "perplexity", "change", "NLL change", "top-1", "KL mean", "median", "p90", "p99"];
  const rows = results.map((result) => [labelOf(result), ...scoreCells(result.corpora[at] ?? result)]);
  const title = `${name}: ${tokens} tokens, reference perplexity ${reference_perplexity.toFixed(3)}`;
  return { title, blocks: [{ kind: "table", header, rows }] };
}

function taskSections({ results }: QualityResult): Section[] {
  const first = results[0]?.tasks;
  if (!first) return [];
  const rows = results.map((result) => [
    labelOf(result),
    ...[result.tasks?.accuracy, result.tasks?.agreement].map((fraction) => formatPercent(fraction ?? Number.NaN)),
  ]);
  const title = `Tasks: ${first.count} questions, reference accuracy ${formatPercent(first.reference_accuracy)}`;
  return [{ title, blocks: [{ kind: "table", header: ["variant", "accuracy", "agreement"], rows }] }];
}

function costTable({ reference, results, decode }: QualityResult): Table {
  const measured = decode ? ["misses/token", "tok/s"] : [];
  const verdict = ({ pick, shortfalls: [worst] }: VariantResult): Cell =>
    worst ? { text: worst, tone: "bad" } : { text: pick ? "pick" : "passes", tone: pick ? "good" : "quiet" };
  const rows = results.map((result): Cell[] => [
    labelOf(result),
    ...[result.file_bytes, result.bytes_per_token, Math.round(result.disk_bytes_per_token)].map((bytes) =>
      formatBytes(bytes),
    ),
    `${formatNumber(result.time_floor_ms)} ms`,
    ...(decode ? [result.misses_per_token, result.decode_tps] : []),
    result.kl_mean,
    formatPercent(result.top1_agreement),
    verdict(result),
  ]);
  const header = [
    "variant",
    "size",
    "read/token",
    "from disk",
    "time floor",
    ...measured,
    "KL mean",
    "top-1",
    "thresholds",
  ];
  const own = [reference.name, formatBytes(reference.file_bytes), formatBytes(reference.bytes_per_token)];
  return { kind: "table", header, rows: [[...own, ...header.slice(4).map(() => null), "reference"], ...rows] };
}

function priceChart({ results }: QualityResult): Block {
  const points = results.map((result) => {
    const { time_floor_ms: x, kl_mean: y, kl_mean_se: error } = result;
    return { x, y, low: y - error, high: y + error, label: labelOf(result) };
  });
  const axes = { x: { label: "Time floor (ms a token)" }, y: { label: "Mean KL (nats)" } };
  return { kind: "scatter", title: "The price of speed", ...axes, series: [{ name: "variants", points }] };
}

export function qualitySections(result: QualityResult): Section[] {
  const verdict: Block = { kind: "text", text: result.verdict, tone: result.pick ? "good" : "bad" };
  return [
    ...(result.results[0]?.corpora ?? []).map((corpus, at) => corpusSection(result, corpus, at)),
    ...taskSections(result),
    { title: "Cost", blocks: [costTable(result), priceChart(result), verdict] },
  ];
}

/** For `titan report`. */
export function reportSections(data: unknown): Section[] {
  return readResult(data, "quality", qualitySections);
}
