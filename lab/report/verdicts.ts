import { groupBy, METRICS } from "../bench/results/metrics.js";
import { type ResultRecord, recordsOf, type Verdict } from "../bench/results/records.js";
import { type ArmSummary, formatSpread } from "../bench/results/summary.js";
import type { Block, Cell, Tone } from "../common/document.js";

export const TONES: Record<Verdict, Tone> = { pass: "good", inconclusive: "warn", fail: "bad" };
const SEVERITY: Verdict[] = ["fail", "inconclusive", "pass"];

type Tile = Extract<Block, { kind: "tiles" }>["tiles"][number];

const badge = (verdict: Verdict): Cell => ({ text: verdict, tone: TONES[verdict] });

function gateTile(records: ResultRecord[]): Tile[] {
  const counts = SEVERITY.map((verdict) => ({
    verdict,
    count: recordsOf(records, "gate").filter((gate) => gate.verdict === verdict).length,
  }));
  const words = { fail: "failed", inconclusive: "inconclusive", pass: "passed" };
  const [first, ...rest] = counts
    .filter(({ count }) => count > 0)
    .map(({ verdict, count }) => ({ verdict, text: `${count} ${words[verdict]}` }));
  return first
    ? [
        {
          label: "Gates",
          value: first.text,
          tone: TONES[first.verdict],
          note: rest.map(({ text }) => text).join(", ") || "all of them",
        },
      ]
    : [];
}

function bestTiles(arms: ArmSummary[]): Tile[] {
  const titles = [
    ["gen_tps", "Fastest decode"],
    ["prompt_tps", "Fastest prefill"],
    ["ttft_ms", "Soonest first token"],
  ] as const;
  return titles.flatMap(([metric, label]) => {
    const { better, format } = METRICS[metric];
    const known = arms.flatMap(({ arm, [metric]: estimate }) => (estimate ? [{ arm, estimate }] : []));
    const best = known.sort((a, b) => a.estimate.value - b.estimate.value).at(better === "higher" ? -1 : 0);
    return best
      ? {
          label,
          value: format(best.estimate.value),
          note: [formatSpread(best.estimate), best.arm].filter(Boolean).join(", "),
        }
      : [];
  });
}

/** Whatever makes the figures less than what was asked for. */
function caveats(records: ResultRecord[]): Block[] {
  const runs = recordsOf(records, "run");
  const marked = runs.filter(({ lost_workers }) => lost_workers.length > 0);
  const lost = [...new Set(marked.flatMap(({ lost_workers }) => lost_workers))].join(", ");
  const [done, planned] = [new Set(runs.map(({ key }) => key)).size, records[0]?.session.runs ?? 0];
  const failed = [...groupBy(recordsOf(records, "failure"), ({ arm }) => arm).values()].flatMap((own) => own.slice(-1));
  const lossy = [...new Set(runs.flatMap((run) => (run.lossy ? run.arm : [])))];
  const texts: [string | false, Tone][] = [
    [
      marked.length > 0 &&
        `${marked.length} of ${runs.length} runs lost a worker (${lost}), and are left out of every figure.`,
      "warn",
    ],
    [lossy.length > 0 && `Lossy: a route bias changed the answers of ${lossy.join("; ")}.`, "warn"],
    [done < planned && `Only ${done} of ${planned} runs were finished.`, "warn"],
    ...failed.map(({ arm, message }): [string | false, Tone] => [
      done < planned && `The arm ${arm} failed: ${message}`,
      "bad",
    ]),
  ];
  return texts.flatMap(([text, tone]) => (text ? { kind: "text", text, tone } : []));
}

export function verdictBlocks(records: ResultRecord[], arms: ArmSummary[]): Block[] {
  const gates = recordsOf(records, "gate").toSorted(
    (a, b) => SEVERITY.indexOf(a.verdict) - SEVERITY.indexOf(b.verdict),
  );
  const headline: Block[] = [{ kind: "tiles", tiles: [...gateTile(records), ...bestTiles(arms)] }, ...caveats(records)];
  if (gates.length === 0) return headline;
  const findings = gates.flatMap(({ name, findings }) =>
    findings.map(({ verdict, node, text }) => [name, badge(verdict), node, text]),
  );
  return [
    ...headline,
    {
      kind: "table",
      header: ["Gate", "Verdict", "Finding"],
      rows: gates.map(({ name, verdict, summary }) => [name, badge(verdict), summary]),
    },
    {
      kind: "details",
      summary: `All ${findings.length} findings`,
      blocks: [{ kind: "table", header: ["Gate", "Verdict", "Node", "Finding"], rows: findings }],
    },
  ];
}
