// Results are `{version, rows}`. A row is `{hardware, setup, placement, arms}`, where `arms` has each arm's figures by
// round. Ratios and verdicts are worked out from those whenever the table is written.

import { existsSync, readFileSync } from "node:fs";
import { writeFileAtomic } from "../../core/atomic-file.js";
import { median } from "../../core/statistics.js";
import { spread } from "../support/rounds.js";
import { FIGURES, ROWS } from "./rows.js";

const VERSION = 1;
const [BEGIN, END] = ["<!-- results: begin -->", "<!-- results: end -->"];

export function readRows(path) {
  const { version, rows } = JSON.parse(readFileSync(path, "utf8"));
  if (version !== VERSION) throw new Error(`${path} has version ${version}, and only ${VERSION} can be read`);
  return rows;
}

export function writeRows(path, rows) {
  const rounded = (_, value) => (typeof value === "number" ? Number(value.toPrecision(4)) : value);
  const text = JSON.stringify({ version: VERSION, rows }, rounded, 2);
  return writeFileAtomic(path, `${text.replace(/\[[^\]"]*\]/g, (list) => JSON.stringify(JSON.parse(list)))}\n`);
}

const short = (value) => String(value >= 1000 ? Math.round(value) : Number(value.toPrecision(3)));

/** Aligned as the formatter would align it. */
function table(head, body) {
  const widths = head.map((_, at) => Math.max(3, ...[head, ...body].map((cells) => cells[at].length)));
  const line = (cells) => `| ${cells.map((cell, at) => cell.padEnd(widths[at])).join(" | ")} |`;
  return [head, widths.map((width) => "-".repeat(width)), ...body].map(line).join("\n");
}

function judge(row, { arms }, figure, { times, moreMs }) {
  const { unit, rate } = FIGURES[figure];
  const merit = (name) => median(arms[name][figure]) * (rate ? 1 : -1);
  const [best] = row.against.filter((name) => name in arms).sort((a, b) => merit(b) - merit(a));
  const [own, other] = [arms[row.titan][figure], arms[best][figure]];
  const compare = times ? (a, b) => (rate ? a / b : b / a) : (a, b) => a - b;
  const results = own.map((value, round) => compare(value, other[round]));
  const met = times ? median(results) >= times : median(results) <= moreMs;
  return [
    `${figure}, ${unit}`,
    short(median(own)),
    `${short(median(other))}: ${best}`,
    spread(results, times ? 2 : 3).replace(" ", times ? "x " : " more "),
    ...(times || moreMs ? [times ? `${times}x` : `${moreMs} more`, met ? "yes" : "**no**"] : ["none", ""]),
  ];
}

export function summaryTable(rows, ids = Object.keys(ROWS)) {
  const body = ids.flatMap((id) => {
    if (!rows[id]) return [[`\`${id}\``, "not run", "", "", "", "", ""]];
    return Object.entries(ROWS[id].targets).map(([figure, target]) => [
      `\`${id}\``,
      ...judge(ROWS[id], rows[id], figure, target),
    ]);
  });
  return table(["Row", "Figure", "Titan", "Against", "Result", "Target", "Met"], body);
}

function section(id, { hardware, setup, placement, arms }) {
  const { what, titan, targets } = ROWS[id];
  const figures = Object.keys(arms[titan]).filter((figure) => figure !== "layer" || figure in targets);
  const range = (values) => `${short(median(values))} (${short(Math.min(...values))} to ${short(Math.max(...values))})`;
  const body = Object.entries(arms).map(([name, arm]) => [name, ...figures.map((figure) => range(arm[figure]))]);
  return [
    `### \`${id}\`: ${what}`,
    [`${hardware}.`, setup, ...(placement ? [`Titan's placement: ${placement}.`] : [])].join("\n"),
    table(["Arm", ...figures.map((figure) => `${figure}, ${FIGURES[figure].unit}`)], body),
  ].join("\n\n");
}

/** Lays `fresh` over the stored rows, and rewrites the page between its markers. */
export async function record(pagePath, resultsPath, fresh) {
  const page = readFileSync(pagePath, "utf8");
  const [begin, end] = [page.indexOf(BEGIN), page.indexOf(END)];
  if (begin < 0 || end < begin) throw new Error(`${pagePath} lacks the lines ${BEGIN} and ${END}`);
  const all = { ...(existsSync(resultsPath) && readRows(resultsPath)), ...fresh };
  const ids = Object.keys(ROWS).filter((id) => id in all);
  await writeRows(resultsPath, Object.fromEntries(ids.map((id) => [id, all[id]])));
  const rows = readRows(resultsPath);
  const parts = [BEGIN, summaryTable(rows), ...ids.map((id) => section(id, rows[id])), ""];
  await writeFileAtomic(pagePath, page.slice(0, begin) + parts.join("\n\n") + page.slice(end));
}
