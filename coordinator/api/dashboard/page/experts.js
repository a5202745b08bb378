import { byId, fill, nodeColour } from "./dom.js";
import { count } from "./format.js";

/** What is left of an expert's heat at each reading. */
const KEPT = 0.6;
/** In CSS pixels: the margins for the axes' labels, and the height to aim for. */
const [LEFT, BOTTOM, HEIGHT] = [52, 18, 288];
const COLDEST = 0.13;
const WHOLE = 0.3;

const [canvas, grouped] = ["map", "grouped"].map(byId);
let layers = [];
let nodes = [];
let cell = { width: 1, height: 1 };

/** A spacing for an axis's labels that leaves them this many pixels. */
const labelStep = (size, room) => 2 ** Math.max(0, Math.ceil(Math.log2(room / size)));

/** A layer's experts from left to right. */
function ordered({ owners }) {
  const experts = [...owners.keys()];
  return grouped.checked ? experts.sort((a, b) => owners[a] - owners[b]) : experts;
}

function drawAxes(pen, columns, colour) {
  Object.assign(pen, { globalAlpha: 1, fillStyle: colour, font: "11px system-ui, sans-serif", textBaseline: "middle" });
  pen.textAlign = "right";
  for (let at = 0; at < layers.length; at += labelStep(cell.height, 36)) {
    pen.fillText(`${at ? "" : "layer "}${layers[at].index}`, LEFT - 8, Math.max(6, (at + 0.5) * cell.height));
  }
  pen.textAlign = "left";
  const y = layers.length * cell.height + BOTTOM / 2 + 2;
  if (grouped.checked) return pen.fillText(`${columns} experts in each layer`, LEFT, y);
  for (let at = 0; at < columns; at += labelStep(cell.width, 64)) {
    pen.fillText(`${at ? "" : "expert "}${at}`, LEFT + at * cell.width, y);
  }
}

function draw() {
  const width = canvas.clientWidth;
  if (layers.length === 0 || width === 0) return;
  const columns = Math.max(...layers.map(({ owners }) => owners.length));
  cell = { width: (width - LEFT) / columns, height: Math.min(24, Math.max(4, Math.floor(HEIGHT / layers.length))) };
  const height = layers.length * cell.height + BOTTOM;
  canvas.style.height = `${height}px`;
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  const pen = canvas.getContext("2d");
  const theme = getComputedStyle(canvas);
  const colours = nodes.map((node, at) => theme.getPropertyValue(nodeColour(node, at)));
  const snap = (length) => Math.round(length * devicePixelRatio) / devicePixelRatio;
  const [gapX, gapY] = [cell.width, cell.height].map((size) => (size > 10 ? 2 : size > 4 ? 1 : 0));
  pen.scale(devicePixelRatio, devicePixelRatio);
  for (const [row, { owners, heat }] of layers.entries()) {
    const hottest = Math.max(...(heat ?? []));
    for (const [column, expert] of ordered({ owners }).entries()) {
      const [left, right] = [column, column + 1].map((edge) => snap(LEFT + edge * cell.width));
      pen.fillStyle = colours[owners[expert]];
      pen.globalAlpha = heat ? COLDEST + (1 - COLDEST) * (heat[expert] / hottest || 0) : WHOLE;
      pen.fillRect(left, row * cell.height, right - left - (heat ? gapX : 0), cell.height - gapY);
    }
  }
  drawAxes(pen, columns, theme.getPropertyValue("--muted"));
}

function explain(event) {
  const layer = event && layers[Math.floor(event.offsetY / cell.height)];
  const expert = layer && ordered(layer)[Math.floor((event.offsetX - LEFT) / cell.width)];
  const node = nodes[layer?.owners[expert]];
  const solid = layers.some(({ rows }) => !rows) ? " A solid row is a layer kept whole, whose use is not counted." : "";
  const use = layer?.rows ? `${count(layer.rows[expert])} tokens` : "kept whole";
  fill(
    byId("map-detail"),
    node
      ? `Layer ${layer.index}, expert ${expert}: on ${node.name}, ${use}`
      : `Colour is the node, and shade is recent use.${solid}`,
  );
}

export function showExperts(map, status) {
  layers = map.layers.map((layer, at) => {
    const { rows: before, heat } = layers[at] ?? {};
    const warm = (rows, expert) => KEPT * (heat?.[expert] ?? 0) + Math.max(0, rows - (before?.[expert] ?? 0));
    return { ...layer, heat: layer.rows?.map(warm) };
  });
  nodes = status.nodes;
  fill(byId("placement"), `${status.placement.kind} placement`);
  byId("placement").title = status.placement.reason;
  if (!canvas.matches(":hover")) explain();
  draw();
}

canvas.addEventListener("pointermove", explain);
canvas.addEventListener("pointerdown", explain);
canvas.addEventListener("mouseleave", () => explain());
grouped.addEventListener("change", draw);
addEventListener("resize", draw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
