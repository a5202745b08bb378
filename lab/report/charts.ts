import { sum } from "../../core/statistics.js";
import { type BarChart, type Chart, formatOn, type Point, type Series, type XyChart } from "../common/document.js";
import { type Markup, markup } from "../common/markup.js";
import { makeScale } from "./scale.js";

const WIDTH = 520;
const PLOT = { left: 56, right: WIDTH - 20, top: 28, bottom: 256, height: 300 };
const BAR = { row: 40, thickness: 14, right: WIDTH - 56, labelCharacters: 76 };
/** The page's styles define this many colours. Later series take them again, dashed. */
const COLOURS = 8;
const CHARACTER_WIDTH = 6.2;

function shortened(text: string, characters: number): string {
  return text.length > characters ? `${text.slice(0, characters - 1)}…` : text;
}

function drawXy({ kind, x: xAxis, y: yAxis, series }: XyChart): { height: number; body: Markup } {
  const drawable = ({ x, y }: Point): boolean =>
    Number.isFinite(x + y) && (!xAxis.log || x > 0) && (!yAxis.log || y > 0);
  const all = series.flatMap(({ points }) => points.filter(drawable));
  const across = makeScale(
    xAxis,
    all.map(({ x }) => x),
    PLOT.left,
    PLOT.right,
  );
  const up = makeScale(
    yAxis,
    all.flatMap(({ y, low = y, high = y }) => [y, low, high]),
    PLOT.bottom,
    PLOT.top,
  );
  const labelled: { left: number; right: number; y: number }[] = [];
  /** A label that would cover another is left to the tooltip. */
  const drawLabel = (label: string, x: number, y: number): Markup | false => {
    const text = shortened(label, 32);
    const width = text.length * CHARACTER_WIDTH;
    const left = x + 8 + width > WIDTH ? x - 8 - width : x + 8;
    if (labelled.some((box) => Math.abs(box.y - y) < 13 && left < box.right && box.left < left + width)) return false;
    labelled.push({ left, right: left + width, y });
    return markup`<text class="label" x="${left > x ? left : x - 8}" y="${y - 7}" text-anchor="${left > x ? "start" : "end"}">${text}</text>`;
  };
  const drawPoint = (name: string, { x, y, low, high, label, note }: Point): Markup => {
    const [cx, cy] = [across.at(x), up.at(y)];
    const tip = [name, label, `${formatOn(xAxis, x)}, ${formatOn(yAxis, y)}`, note].filter(Boolean).join("\n");
    const ends = [up.at(low ?? Number.NaN), up.at(high ?? Number.NaN)];
    return markup`${ends.every(Number.isFinite) && markup`<path class="range" d="M${cx - 3} ${ends[0]}h6m-3 0V${ends[1]}m-3 0h6"/>`}
      <circle cx="${cx}" cy="${cy}" r="4"><title>${tip}</title></circle>${label !== undefined && drawLabel(label, cx, cy)}`;
  };
  const drawSeries = ({ name, points, style = kind === "line" ? "line" : "points" }: Series, at: number): Markup => {
    const sorted = points.filter(drawable).sort((a, b) => a.x - b.x);
    const dashed = style === "dashed" || at >= COLOURS;
    const path = sorted.map(({ x, y }) => markup`${across.at(x)},${up.at(y)} `);
    return markup`<g class="c${at % COLOURS}">
      ${style !== "points" && markup`<polyline class="${dashed ? "dashed" : ""}" points="${path}"><title>${name}</title></polyline>`}
      ${style !== "curve" && sorted.map((point) => drawPoint(name, point))}</g>`;
  };
  const body = markup`
    ${up.ticks.map(
      (tick) => markup`<path class="grid" d="M${PLOT.left} ${up.at(tick)}H${PLOT.right}"/>
        <text x="${PLOT.left - 8}" y="${up.at(tick) + 4}" text-anchor="end">${formatOn(yAxis, tick)}</text>`,
    )}
    ${across.ticks.map(
      (tick) => markup`<path class="grid" d="M${across.at(tick)} ${PLOT.bottom}v5"/>
        <text x="${across.at(tick)}" y="${PLOT.bottom + 19}" text-anchor="middle">${formatOn(xAxis, tick)}</text>`,
    )}
    <text x="0" y="12">${yAxis.label}</text>
    <text x="${(PLOT.left + PLOT.right) / 2}" y="${PLOT.height - 5}" text-anchor="middle">${xAxis.label}</text>
    ${series.map(drawSeries)}`;
  return { height: PLOT.height, body };
}

function drawBars({ axis, parts, rows }: BarChart): { height: number; body: Markup } {
  const size = (value: number): number => (value > 0 && Number.isFinite(value) ? value : 0);
  const total = (values: number[]): number => sum(values.map((value) => size(value)));
  const scale = makeScale(
    axis,
    rows.flatMap(({ values, high = 0 }) => [total(values), high]),
    1,
    BAR.right,
  );
  const bottom = rows.length * BAR.row + 4;
  const drawRow = ({ label, values, low, high }: BarChart["rows"][number], row: number): Markup => {
    const top = row * BAR.row + 20;
    const segments = values.map((value, part) => {
      const left = scale.at(total(values.slice(0, part)));
      return markup`<rect class="c${part % COLOURS}" x="${left}" y="${top}" width="${scale.at(size(value)) - 1}" height="${BAR.thickness}" rx="2">
        <title>${label}\n${parts[part]}: ${formatOn(axis, value)}</title></rect>`;
    });
    const ranged = low !== undefined && high !== undefined && Number.isFinite(low + high);
    return markup`<text class="label" x="1" y="${top - 5}">${shortened(label, BAR.labelCharacters)}</text>${segments}
      ${ranged && markup`<path class="whisker" d="M${scale.at(size(low))} ${top + 3}v8m0 -4H${scale.at(high)}m0 -4v8"/>`}
      <text class="label" x="${scale.at(Math.max(total(values), ranged ? high : 0)) + 6}" y="${top + 11}">${formatOn(axis, total(values))}</text>`;
  };
  const body = markup`${scale.ticks.map(
    (tick, at) => markup`<path class="grid" d="M${scale.at(tick)} 16V${bottom}"/>
      <text x="${scale.at(tick)}" y="${bottom + 15}" text-anchor="${at === 0 ? "start" : "middle"}">${formatOn(axis, tick)}</text>`,
  )}${rows.map(drawRow)}<text x="${BAR.right / 2}" y="${bottom + 34}" text-anchor="middle">${axis.label}</text>`;
  return { height: bottom + 40, body };
}

/** A figure with inline SVG, which takes its colours from the page. */
export function drawChart(chart: Chart): Markup {
  const { height, body } = chart.kind === "bar" ? drawBars(chart) : drawXy(chart);
  const names = chart.kind === "bar" ? chart.parts : chart.series.map(({ name }) => name);
  const legend = names.map((name, at) => markup`<li><i class="c${at % COLOURS}"></i>${name}</li>`);
  return markup`<figure><figcaption>${chart.title}</figcaption>
    <svg viewBox="0 0 ${WIDTH} ${height}" role="img" aria-label="${chart.title}">${body}</svg>
    ${(names.length > 1 || (chart.kind !== "bar" && names[0] !== "")) && markup`<ul class="legend">${legend}</ul>`}</figure>`;
}
