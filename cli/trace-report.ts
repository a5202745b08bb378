import { formatBytes } from "../core/units.js";
import { formatPercent } from "../lab/common/document.js";
import type { FitReport } from "../lab/traces/fit.js";
import type { RoutingReport } from "../lab/traces/place-by-routing.js";
import type { Score } from "../lab/traces/recall.js";
import type { RoutingStats, TraceStats } from "../lab/traces/stats.js";
import { formatTable, printable } from "./output.js";

const STATS = ["skew", "entropy", "unused", "reuse", "drift"] as const;
const STATS_LEGEND = `skew: the uses that go to the busiest quarter of the experts. entropy: 100% is even use.
reuse: a token's experts that the token before chose too. drift: the uses that move between a prompt's halves.
`;

const percent = (fraction: number | null): string => formatPercent(fraction ?? Number.NaN);

export function formatStats(stats: TraceStats): string {
  const { L, E, K } = stats.shape;
  const cells = (own: RoutingStats): string[] => STATS.map((name) => percent(own[name]));
  const layers = [...stats.layers.map((own) => [own.layer, ...cells(own)]), ["mean", ...cells(stats)]];
  const families = stats.families.map((own) => [own.family, own.tokens, ...cells(own)]);
  return [
    `${stats.tokens} tokens in ${stats.prompts} ${stats.prompts === 1 ? "prompt" : "prompts"}; ${L} layers of ${E} experts, ${K} a token\n`,
    formatTable(["layer", ...STATS], layers),
    ...(families.length > 1 ? [formatTable(["family", "tokens", ...STATS], families)] : []),
    STATS_LEGEND,
  ].join("\n");
}

export function formatFit({ predictor, fit_tokens, heldout_tokens, results }: FitReport): string {
  const summary = `Fitted ${predictor} on ${fit_tokens} tokens.`;
  const [own] = results;
  if (!own) return `${summary}\n`;
  const header = own.scores.flatMap(({ m }) => [`recall@${m}`, `precision@${m}`]);
  const table = (name: string, rows: [string | number, Score[]][]): string =>
    formatTable(
      [name, ...header],
      rows.map(([label, scores]) => [
        label,
        ...scores.flatMap(({ recall, precision }) => [recall, precision].map(percent)),
      ]),
    );
  return [
    `${summary} On the held-out split, of ${heldout_tokens} tokens:\n`,
    table(
      "predictor",
      results.map((result) => [result.predictor, result.scores]),
    ),
    table(
      `${predictor} by family`,
      own.families.map(({ family, scores }) => [family, scores]),
    ),
    table(
      `${predictor} by layer`,
      own.layers.map(({ layer, scores }) => [layer, scores]),
    ),
  ].join("\n");
}

/** What `plan --traces` adds to the plan. */
export function formatRouting({ tokens, nodes }: RoutingReport): string {
  const used = nodes.filter((node) => node.sufficient_bytes > 0);
  const sizes = used.map((node) => `${node.name} ${formatBytes(node.sufficient_bytes, "up")}`).join(", ");
  return `${printable(`Memory that suffices for the ${tokens} traced tokens, within a point of these hits: ${sizes}.`)}
A run takes the grouping only from a plan file: write it with -o, and pass it as --placement.
`;
}
