import fc from "fast-check";
import { expect, test } from "vitest";
import { minimumArenaBytes } from "../../coordinator/placement/arenas.js";
import { choosePlan } from "../../coordinator/placement/choose-plan.js";
import { expertsOf, ownersOf } from "../../coordinator/placement/placement.js";
import { planPlacement } from "../../coordinator/placement/plan-placement.js";
import { sum } from "../../core/statistics.js";
import { asPrevious, GB, node, paperModel } from "./literals.js";

/** The expert rows that a node computes for an evenly routed token, counted from the plan's owners. */
const rowsOf = (layout, plan, at) =>
  sum(
    ownersOf(layout, plan).map((owners, layer) => {
      const { expertsUsed, expertCount } = layout.layers[layer];
      return (owners.filter(([first]) => first === at).length * expertsUsed) / expertCount;
    }),
  );

const layout = paperModel({ layers: 4, experts: 16, k: 4, bytes: () => 3e4, denseBytes: 3e5 });
const uneven = [node("coordinator", 0.9 * layout.expertBytes), node("w", 0.3 * layout.expertBytes)];

test("a stripe gives real work to a worker that would only slow the model", () => {
  const plan = planPlacement(layout, uneven, { placement: "striped" });
  // A quarter of half of the 64 experts.
  expect(sum(expertsOf(plan, 1).map(({ experts }) => experts.length))).toBeGreaterThanOrEqual(8);
});

test("a stored stripe that gave a worker one expert is not kept", () => {
  const owners = layout.layers.map((_, at) => [[Number(at === 3)], ...Array(15).fill([0])]);
  const stored = { kind: "striped", keys: ["coordinator", "w"], owners, sameRequest: true };
  expect(rowsOf(layout, planPlacement(layout, uneven, { placement: "striped" }, stored), 1)).toBeGreaterThanOrEqual(2);
});

const machines = fc.record({
  percent: fc.integer({ min: 0, max: 110 }),
  computeBytesPerSec: fc.constantFrom(GB, 50 * GB, 300 * GB),
  diskBytesPerSec: fc.constantFrom(0.05 * GB, 3 * GB),
  roundTripMs: fc.constantFrom(0.1, 0.8, 20),
});
const cases = fc.record({
  shape: fc.record({
    layers: fc.integer({ min: 4, max: 24 }),
    experts: fc.constantFrom(8, 16, 128),
    k: fc.constantFrom(2, 4, 8),
  }),
  expertBytes: fc.constantFrom(3e4, 3e6),
  specs: fc.array(machines, { minLength: 2, maxLength: 5 }),
  localWorkers: fc.constantFrom(false, false, true),
  before: fc.constantFrom(undefined, "auto", "local", "layers", "striped"),
});

test.each(["layers", "striped", "stages"])("%s uses every worker, whatever its memory and speed", async (placement) => {
  const property = fc.asyncProperty(cases, async ({ shape, expertBytes, specs, localWorkers, before }) => {
    const layout = paperModel({ ...shape, bytes: () => expertBytes, denseBytes: 10 * expertBytes });
    const nodes = specs.map(({ percent, ...rates }, at) => {
      const budgetBytes = Math.ceil(minimumArenaBytes(layout.layers) + (percent / 100) ** 2 * layout.expertBytes);
      return node(`n${at}`, budgetBytes, { ...rates, roomBytes: budgetBytes + GB });
    });
    const previous = before && asPrevious(layout, nodes, planPlacement(layout, nodes, { placement: before }), true);
    const problem = { layout, nodes, wire: "fast", contextTokens: 256 };
    const plan = await choosePlan(problem, { placement, localWorkers, stages: false }, previous);
    const tokenRows = shape.layers * shape.k;
    for (let at = 1; at < nodes.length; at++) {
      const held = nodes[at].budgetBytes / layout.expertBytes;
      const least = placement === "striped" ? Math.max(1, tokenRows * Math.min(held, 0.25 / nodes.length)) : shape.k;
      // Rounding to whole experts, or keeping the plan in use, may cost a stripe up to half.
      expect(rowsOf(layout, plan, at)).toBeGreaterThanOrEqual(placement === "striped" ? least / 2 : least);
    }
  });
  await fc.assert(property, { seed: Number(process.env.SEED ?? 5), numRuns: 100 * Number(process.env.RUNS ?? 1) });
});
