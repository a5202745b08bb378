// How long planning takes for 29 nodes and 61 x 256 experts: npx tsx test/benchmarks/planner.ts
import { planPlacement } from "../../coordinator/placement/plan-placement.js";
import { asPrevious, GB, node, paperModel } from "../placement/literals.js";

const layout = paperModel({ layers: 61, experts: 256, bytes: (at) => (at % 3 ? 24.8e6 : 28.6e6), denseBytes: 10 * GB });
const nodes = Array.from({ length: 29 }, (_, at) =>
  node(`mac-${at}`, [40, 4, 11, 17, 24, 70][at % 6] * GB, {
    computeBytesPerSec: [200, 34, 50, 60, 100, 200][at % 6] * GB * (1 + at / 300),
    diskBytesPerSec: (2 + (at % 4)) * GB,
  }),
);

function time(label, plan) {
  const times = [];
  let result;
  for (let round = 0; round < 5; round++) {
    const startMs = performance.now();
    result = plan();
    times.push(Math.round(performance.now() - startMs));
  }
  const [first] = times;
  times.sort((a, b) => a - b);
  console.log(`${label}: first ${first} ms, median ${times[2]} ms (${times[0]} to ${times[4]}); ${result.reason}`);
  return result;
}

const plan = time("auto", () => planPlacement(layout, nodes));
time("striped, 2 replicas", () => planPlacement(layout, nodes, { placement: "striped", replicas: 2 }));
time("a worker removed", () => planPlacement(layout, nodes.slice(0, -1), {}, asPrevious(layout, nodes, plan)));
