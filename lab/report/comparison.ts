import { estimateOf, groupBy, METRICS, type Metric, ratioOf } from "../bench/results/metrics.js";
import { type Run, recordsOf } from "../bench/results/records.js";
import { type Block, type Cell, formatNumber, type Section } from "../common/document.js";
import type { ResultSet } from "./result-sets.js";

const COMPARED: [string, Metric][] = [
  ["Decode", "gen_tps"],
  ["Prefill", "prompt_tps"],
  ["First token", "ttft_ms"],
  ["Inter-token p99", "itl_p99_ms"],
  ["Peak memory", "peak_rss_bytes"],
];
/** A counted figure has no interval, and a change below this is not worth a colour. */
const NOTABLE_CHANGE = 0.05;

function changeCell(before: Run[], after: Run[], metric: Metric): Cell {
  const { better, timed, format } = METRICS[metric];
  const ratio = ratioOf(after, before, metric);
  const [from, to] = [estimateOf(before, metric), estimateOf(after, metric)];
  if (!ratio || !from || !to) return null;
  const { low, high } = timed ? ratio : { low: ratio.value - NOTABLE_CHANGE, high: ratio.value + NOTABLE_CHANGE };
  const tone = low <= 1 && high >= 1 ? "quiet" : low > 1 === (better === "higher") ? "good" : "bad";
  const text = `${ratio.value >= 1 ? "+" : "−"}${formatNumber(Math.round(1000 * Math.abs(ratio.value - 1)) / 10)}%`;
  return { text, tone, note: `${format(from.value)} → ${format(to.value)}` };
}

/** The arms that have the same name in both sets. Two sets of one arm each are compared whatever they are called. */
function pairsOf(before: ResultSet, after: ResultSet): [string, Run[], Run[]][] {
  const [first, second] = [before, after].map(({ records }) =>
    groupBy(recordsOf(records, "run"), ({ arm }) => arm),
  ) as [Map<string, Run[]>, Map<string, Run[]>];
  const [only] = first.size === 1 && second.size === 1 ? first.values() : [];
  return [...second].flatMap(([arm, runs]): [string, Run[], Run[]][] => {
    const earlier = only ?? first.get(arm);
    return earlier && ratioOf(runs, earlier, "ttft_ms") ? [[arm, earlier, runs]] : [];
  });
}

function sameText(before: Run[], after: Run[]): Cell {
  const keyOf = ({ turn, length, prompt }: Run): string => `${turn} ${length} ${prompt}`;
  const earlier = new Map(before.map((run) => [keyOf(run), run.text]));
  const both = [...new Map(after.map((run) => [keyOf(run), run.text]))].filter(([key]) => earlier.has(key));
  const differing = both.filter(([key, text]) => earlier.get(key) !== text).length;
  if (both.length === 0) return null;
  return differing === 0
    ? { text: "same", tone: "good" }
    : { text: `${differing} of ${both.length} differ`, tone: "warn" };
}

export function comparisonSection(before: ResultSet, after: ResultSet): Section {
  const title = `Change from ${before.name} to ${after.name}`;
  const pairs = pairsOf(before, after);
  if (pairs.length === 0)
    return {
      title,
      blocks: [{ kind: "text", tone: "warn", text: "They have no arm with the same name and prompts." }],
    };
  const bars = (name: string, metric: Metric): Block => ({
    kind: "bar",
    title: name,
    axis: { label: "tok/s" },
    parts: [before.name, after.name],
    rows: pairs.flatMap(([arm, ...sides]) =>
      sides.map((runs, side) => {
        const { value = 0, low, high } = estimateOf(runs, metric) ?? {};
        return {
          label: `${arm}: ${side === 0 ? before.name : after.name}`,
          values: side === 0 ? [value, 0] : [0, value],
          low,
          high,
        };
      }),
    ),
  });
  return {
    title,
    blocks: [
      {
        kind: "text",
        tone: "quiet",
        text: "Green is better and red is worse, with 95% confidence. Grey is within the noise.",
      },
      {
        kind: "table",
        header: ["Arm", ...COMPARED.map(([name]) => name), "Answers"],
        rows: pairs.map(([arm, earlier, later]) => [
          arm,
          ...COMPARED.map(([, metric]) => changeCell(earlier, later, metric)),
          sameText(earlier, later),
        ]),
      },
      bars("Decode", "gen_tps"),
      bars("Prefill", "prompt_tps"),
    ],
  };
}
