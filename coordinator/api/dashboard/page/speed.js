import { byId, coloured, element, fill, segment } from "./dom.js";
import { count, decimal, percent } from "./format.js";

/** The chart spans what the page has seen, within these. */
const [MIN_SECONDS, MAX_SECONDS] = [5, 60];

const PARTS = [
  ["dense_ms", "Attention, whole layers", "--node-0"],
  ["expert_ms", "Experts here", "--node-5"],
  ["network_wait_ms", "Waiting for workers", "--node-3"],
  ["disk_wait_ms", "Waiting for the disk", "--node-7"],
];

function rate(now, before, total) {
  return (1000 * (now.totals[total] - before.totals[total])) / (now.uptime_ms - before.uptime_ms) || 0;
}

/** The next round number up. */
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 1.5, 2, 3, 4, 5, 6, 8, 10].find((step) => step * power >= value);
}

export function showSpeed(history, polls) {
  const now = history.at(-1);
  const rateAt = (at, total) => rate(history[at], history[Math.max(0, at - polls)], total);
  fill(byId("answer-rate"), decimal(rateAt(history.length - 1, "answer_tokens")));
  fill(byId("prompt-rate"), decimal(rateAt(history.length - 1, "prompt_tokens")));

  const age = (status) => (now.uptime_ms - status.uptime_ms) / 1000;
  const span = Math.min(MAX_SECONDS, Math.max(MIN_SECONDS, age(history[1] ?? now)));
  fill(byId("chart-span"), `last ${Math.round(span)} s`);
  const points = history
    .map((status, at) => [100 * (1 - age(status) / span), rateAt(at, "answer_tokens")])
    .filter(([x], at) => at > 0 && x >= 0);
  const top = ceiling(Math.max(1, ...points.map(([, y]) => 1.2 * y)));
  const line = points.map(([x, y], at) => `${at ? "L" : "M"}${x} ${100 - (100 * y) / top}`).join("");
  fill(byId("chart-top"), top);
  byId("chart-line").setAttribute("d", line);
  byId("chart-area").setAttribute("d", line && `${line}V100H${points[0][0]}Z`);
}

/** The latest steps of decoding. When there are none, the figures stay, or start as the means since the load. */
export function showTokenTime(now, earlier) {
  const idle = now.decode_steps === earlier.decode_steps;
  if (idle && byId("time-parts").childElementCount > 0) return;
  const steps = now.decode_steps - (idle ? 0 : earlier.decode_steps);
  const times = PARTS.map(([part]) => (now.decode_time[part] - (idle ? 0 : earlier.decode_time[part])) / steps || 0);
  const total = times.reduce((sum, ms) => sum + ms);
  fill(byId("step-ms"), steps > 0 ? (total < 1000 ? decimal : count)(total) : "–");
  fill(
    byId("time-bar"),
    ...PARTS.flatMap(([, , colour], at) => (times[at] > 0 ? coloured(segment(times[at] / total), colour) : [])),
  );
  const rows = PARTS.map(([, label, colour], at) => {
    const figures = [element("b", "", `${decimal(times[at])} ms`), element("small", "", percent(times[at] / total))];
    return coloured(element("li", "", element("i", "chip"), element("span", "", label), ...figures), colour);
  });
  fill(byId("time-parts"), ...rows);
}
