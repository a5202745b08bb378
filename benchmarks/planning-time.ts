// How long planning takes for 29 nodes and 61 x 256 experts: npx tsx benchmarks/planning-time.ts
import { choosePlan } from "../coordinator/placement/choose-plan.js";
import { asPrevious, GB, node, paperModel } from "../test/placement/literals.js";
import { sized } from "./support/tiny.js";

const layout = paperModel({
  layers: sized(61, 8),
  experts: sized(256, 16),
  bytes: (at) => (at % 3 ? 24.8e6 : 28.6e6),
  denseBytes: 10 * GB,
});
const nodes = Array.from({ length: sized(29, 4) }, (_, at) =>
  node(`mac-${at}`, [40, 4, 11, 17, 24, 70][at % 6] * GB, {
    computeBytesPerSec: [200, 34, 50, 60, 100, 200][at % 6] * GB * (1 + at / 300),
    diskBytesPerSec: (2 + (at % 4)) * GB,
  }),
);

async function time(label, plan) {
  const times = [];
  let result;
  for (let round = 0; round < 5; round++) {
    const startMs = performance.now();
    result = await plan();
    times.push(Math.round(performance.now() - startMs));
  }
  const [first] = times;
  times.sort((a, b) => a - b);
  console.log(`${label}: first ${first} ms, median ${times[2]} ms (${times[0]} to ${times[4]}); ${result.reason}`);
  return result;
}

const plan = (among, options, previous) =>
  choosePlan(
    { layout, nodes: among, wire: "fast", contextTokens: 4096 },
    { placement: "auto", stages: true, ...options },
    previous,
  );

const first = await time("auto", () => plan(nodes));
await time("striped, 2 replicas", () => plan(nodes, { placement: "striped", replicas: 2 }));
await time("stages", () => plan(nodes, { placement: "stages" }));
const previous = { ...asPrevious(layout, nodes, first), ...(first.stages && { kind: "layers", stages: first.stages }) };
await time("a worker removed", () => plan(nodes.slice(0, -1), {}, previous));
