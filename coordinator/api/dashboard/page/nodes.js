import { byId, coloured, element, fill, nodeColour, pill, segment } from "./dom.js";
import { bytes, percent } from "./format.js";

function figure(label, value) {
  return element("div", "", element("dt", "", label), element("dd", "", value));
}

function card(node, rate, workShare) {
  const title = element("div", "title", element("i", "chip"), element("b", "", node.name), pill(node.state));
  const about = element("small", node.cause ? "problem" : "", node.cause ?? `${node.backend} · ${node.device}`);
  about.title = about.textContent;
  const memory = `${bytes(node.resident_bytes)} of ${bytes(node.budget_bytes)}`;
  const figures = [
    figure("Link", `${bytes(rate("wire_bytes"))}/s`),
    figure("Disk", `${bytes(rate("disk_bytes"))}/s`),
    figure("Work", percent(workShare)),
    figure("Cache hits", node.expert_rows > 0 ? percent(node.hit_rate) : "–"),
  ];
  const made = element(
    "article",
    "card node",
    title,
    about,
    element("p", "row", element("span", "", "Memory"), element("span", "", memory)),
    element("div", "bar", segment(node.resident_bytes / node.budget_bytes)),
    element("dl", "", ...figures),
  );
  Object.assign(made.dataset, { name: node.name, state: node.state });
  return made;
}

export function showNodes({ nodes, uptime_ms: nowMs }, earlier) {
  const growth = (at, total) => nodes[at][total] - earlier.nodes[at][total];
  const recent = nodes.map((_, at) => growth(at, "expert_rows"));
  // An idle cluster shows its shares since the load.
  const rows = recent.some(Boolean) ? recent : nodes.map((node) => node.expert_rows);
  const allRows = rows.reduce((sum, each) => sum + each);
  const cards = nodes.map((node, at) => {
    const rate = (total) => (1000 * growth(at, total)) / (nowMs - earlier.uptime_ms) || 0;
    return coloured(card(node, rate, rows[at] / allRows), nodeColour(node, at));
  });
  fill(byId("nodes"), ...cards);
}
