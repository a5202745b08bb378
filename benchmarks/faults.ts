// Seeded faults on the test network, as root: npx tsx benchmarks/faults.ts [COUNT] [FIRST_SEED] [PLACEMENT]
import { median } from "../core/statistics.js";
import { KINDS, runFaults } from "../test/support/faults/driver.js";
import { sized } from "./support/tiny.js";

const [count = sized(200, 1), first = 0] = process.argv.slice(2, 4).map(Number);
const outcomes = [];
const seeds = Array.from({ length: count }, (_, at) => first + at);
for await (const outcome of runFaults(seeds, process.argv[4])) {
  console.error(`${(performance.now() / 1000).toFixed(1)} s`, JSON.stringify(outcome));
  outcomes.push(outcome);
}

// In a load, the figure is the whole load's time.
const pauses = (kind, inLoad) => {
  const times = outcomes
    .filter((one) => one.kind === kind && (one.phase === "load") === inLoad)
    .map((one) => one.pauseMs);
  if (times.length === 0) return "";
  return `${median(times).toFixed(0)} / ${Math.max(...times).toFixed(0)}`;
};
const row = (kind) => ({
  "longest step, ms (median / most)": pauses(kind, false),
  "load, ms (median / most)": pauses(kind, true),
});
console.table(Object.fromEntries(KINDS.map((kind) => [kind, row(kind)])));
const wrong = outcomes.filter(({ right }) => !right);
console.log(
  `${outcomes.length} faults, ${outcomes.filter(({ victims }) => victims.length > 1).length} of all workers at once; ${wrong.length} gave wrong tokens`,
);
process.exitCode = wrong.length > 0 ? 1 : 0;
