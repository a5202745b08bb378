import { describe, expect, test } from "vitest";
import { resolveBudgets } from "../../coordinator/placement/budgets.js";
import { expectedHitRate } from "../../coordinator/placement/cost-model.js";
import { expertsOf } from "../../coordinator/placement/placement.js";
import { dependsOnSpeed, planPlacement } from "../../coordinator/placement/plan-placement.js";
import { asPrevious, GB, node, ownerNames, paperModel } from "./literals.js";

const qwen = paperModel();
const large = paperModel({ bytes: () => 10e6 });
const macs = (own, ...others) => [
  node("coordinator", own * GB),
  ...others.map((size, at) => node(`w${at + 1}`, size * GB)),
];
const expertCount = (plan, at) => expertsOf(plan, at).reduce((sum, { experts }) => sum + experts.length, 0);

describe("the choice", () => {
  test("stays local when the model fits", () => {
    const plan = planPlacement(qwen, macs(24, 24, 24));
    expect(plan.reason).toMatch(/^Stay local: one machine is faster/);
    expect(plan.layers.every(({ kind }) => kind === "whole")).toBe(true);
    expect(plan.nodes.map(({ arenaBytes }) => arenaBytes)).toEqual([0, 0, 0]);
  });

  test("alone and short of memory, shards every layer into one arena of the whole budget", () => {
    const plan = planPlacement(qwen, macs(17));
    expect(plan.nodes[0].arenaBytes).toBe(17 * GB);
    expect(expertCount(plan, 0)).toBe(48 * 128);
  });

  test("prefers a fast disk to a distant worker's memory", () => {
    const nodes = [
      node("coordinator", 12 * GB, { diskBytesPerSec: 8 * GB }),
      node("wifi", 24 * GB, { roundTripMs: 6 }),
    ];
    expect(planPlacement(qwen, nodes).kind).toBe("local");
  });

  test("moves a few layers when a slow disk lacks a little memory", () => {
    const plan = planPlacement(qwen, [node("coordinator", 15 * GB, { diskBytesPerSec: 0.1 * GB }), node("w", 24 * GB)]);
    expect(plan.prediction.roundTripsPerToken).toBeLessThan(14);
    expect(plan.prediction.hitRate).toBeGreaterThan(0.99);
  });

  test("stripes when disks are the limit, without the nodes that are slow or too small", () => {
    const nodes = [...macs(4, 11, 11), node("far", 11 * GB, { roundTripMs: 30 }), node("tiny", 1e6)];
    const plan = planPlacement(large, nodes);
    expect(plan.kind).toBe("striped");
    expect(plan.leftOut).toEqual([
      { name: "far", reason: expect.stringContaining("slow the rest") },
      { name: "tiny", reason: expect.stringContaining("below the model's minimum") },
    ]);
  });

  test("gives up the plan in use once it is much slower than another", () => {
    const nodes = macs(4, 11, 11);
    const previous = asPrevious(large, nodes, planPlacement(large, nodes), true);
    const plan = planPlacement(large, nodes.with(2, { ...nodes[2], roundTripMs: 50 }), {}, previous);
    expect(plan.leftOut.map(({ name }) => name)).toEqual(["w2"]);
  });

  test("under auto, losing a worker takes nothing from the others", () => {
    const nodes = macs(4, 11, 11, 11, 11);
    const first = planPlacement(large, nodes);
    const after = ownerNames(large, planPlacement(large, nodes.slice(0, -1), {}, asPrevious(large, nodes, first)));
    expect(ownerNames(large, first).filter((was, at) => was !== "w4" && was !== after[at]).length).toBeLessThan(60);
  });

  test.each(["layers", "striped"])("%s respects a store's limit, replicas included", (placement) => {
    const nodes = [...macs(2, 11), node("small", 11 * GB, { storeBytes: 2 * GB })];
    const plan = planPlacement(qwen, nodes, { placement, replicas: 1 });
    expect(expertCount(plan, 2) * 2.95e6).toBeGreaterThan(GB);
    expect(expertCount(plan, 2) * 2.95e6).toBeLessThanOrEqual(2 * GB);
  });

  test.each(["layers", "striped"])("%s gives each of 28 workers a share of a tiny model", (placement) => {
    const plan = planPlacement(paperModel({ layers: 4, experts: 16 }), macs(9, ...Array(28).fill(9)), { placement });
    for (let at = 1; at <= 28; at++) expect(expertCount(plan, at)).toBeGreaterThan(0);
  });

  test("a capacity keeps no layer whole and sizes each arena by the layers served", () => {
    const plan = planPlacement(qwen, macs(24, 24, 24), { placement: "layers", capacity: 10 });
    expect(plan.layers.some(({ kind }) => kind === "whole")).toBe(false);
    expect(plan.nodes.map(({ arenaBytes }) => arenaBytes / 2.95e6)).toEqual([480, 160, 160]);
  });

  test("needs speeds only where there is a choice", () => {
    expect(dependsOnSpeed(qwen, macs(4), {})).toBe(false);
    expect(dependsOnSpeed(qwen, macs(4, 4), { localWorkers: true })).toBe(false);
    expect(dependsOnSpeed(qwen, macs(4, 4), { placement: "local" })).toBe(false);
    expect(dependsOnSpeed(qwen, macs(4, 4), { placement: "striped" })).toBe(true);
    expect(dependsOnSpeed(qwen, macs(24, 4), {})).toBe(true);
  });

  test.each([
    [macs(24), { capacity: 7 }, /minimum of 8 slots/],
    [macs(1), { capacity: 64 }, /needs 9.06 GB on coordinator, which can give 1 GB/],
    [macs(0.02), {}, /minimum of 23.7 MB/],
    [macs(24, 0.02), { placement: "striped" }, /w1, 20 MB, is below this model's minimum of 23.7 MB/],
    [macs(24), { placement: "layers" }, /needs a worker/],
  ])("refuses what cannot work (%#)", (nodes, options, message) => {
    expect(() => planPlacement(qwen, nodes, options)).toThrow(message);
  });
});

describe("the cost model", () => {
  test.each([
    [4, [0.43, 0.76, 0.94]],
    [8, [0.574, 0.799, 0.93]],
  ])("matches the measured hit rates at sparsity %d", (sparsity, rates) => {
    for (const [at, rate] of rates.entries()) {
      expect(Math.abs(expectedHitRate((at + 1) / 4, sparsity) - rate)).toBeLessThan(0.02);
    }
  });

  test("prices one machine by the bytes that a token reads", () => {
    const bytes = GB + 48 * 8 * 2.95e6 + 256 * 98_304;
    expect(planPlacement(qwen, macs(24)).prediction.decodeTokensPerSec).toBeCloseTo((50 * GB) / bytes, 6);
  });

  test.each([
    ["exact", 9 * 4 * 2048],
    ["fast", 2 * 2 * 2048],
  ])("charges a remote layer its trip, its call and its %s rows", (wire, bytes) => {
    const [local, remote] = planPlacement(qwen, macs(24, 24), { placement: "layers", wire }).alternatives;
    const addedMs = (1000 / remote.prediction.decodeTokensPerSec - 1000 / local.prediction.decodeTokensPerSec) / 24;
    expect(remote.prediction.wireBytesPerToken).toBeCloseTo(24 * bytes, 3);
    expect(addedMs).toBeCloseTo(0.8 + 0.7 + 0.13 + bytes / 118_125, 6);
  });

  test("charges CPU nodes that spin on more threads than their machine has cores", () => {
    const tokenMs = (rest) => {
      const nodes = macs(24, 24, 24).map((facts) => ({ ...facts, machine: "one", ...rest }));
      return 1000 / planPlacement(qwen, nodes, { placement: "striped" }).prediction.decodeTokensPerSec;
    };
    const shared = { machineShare: 0.5 };
    expect(tokenMs({ ...shared, cpuThreads: 2 }) - tokenMs({ ...shared, cpuThreads: 1 })).toBeGreaterThan(48 * 2);
    const roomy = { machineShare: 1 / 3 };
    expect(tokenMs({ ...roomy, cpuThreads: 2 })).toBe(tokenMs({ ...roomy, cpuThreads: 1 }));
  });

  test("expects no parallel gain from nodes that share their cores", () => {
    const speed = (rest) => {
      const nodes = macs(24, 24, 24).map((facts) => ({ ...facts, computeBytesPerSec: GB, ...rest }));
      const [local, , striped] = planPlacement(qwen, nodes, { placement: "striped" }).alternatives;
      return striped.prediction.decodeTokensPerSec / local.prediction.decodeTokensPerSec;
    };
    expect(speed({})).toBeGreaterThan(1.25);
    expect(speed({ machine: "one" })).toBeLessThan(1);
    expect(speed({ machine: "one", machineShare: 0.25 })).toBeGreaterThan(1.25);
  });
});

describe("budgets", () => {
  const offer = (name, rest = {}) => {
    const memory = { totalBytes: 32 * GB, spareBytes: 26 * GB, limitBytes: 26 * GB };
    return { name, machine: "one", wanted: { kind: "auto" }, ...memory, ...rest };
  };
  const bytes = (size) => ({ wanted: { kind: "bytes", bytes: size } });
  const resolve = (offers, coordinatorFirst = false) =>
    resolveBudgets(qwen, offers, { reservedBytes: 2 * GB, coordinatorFirst });

  test("nodes of one machine split what is left of it", () => {
    expect(resolve([offer("c"), offer("a"), offer("b", { machine: "two" })])).toEqual([12 * GB, 12 * GB, 26 * GB]);
    expect(resolve([offer("c", bytes(4 * GB)), offer("a", { limitBytes: GB }), offer("b")])).toEqual([
      4 * GB,
      GB,
      19 * GB,
    ]);
    expect(resolve([offer("c"), offer("a")], true)).toEqual([qwen.expertBytes, 24 * GB - qwen.expertBytes]);
  });

  test("a worker gives no more than it offers", () => {
    expect(resolve([offer("c"), offer("a", { machine: "two", ...bytes(30 * GB) })])[1]).toBe(26 * GB);
  });

  test.each([
    [bytes(1e6), /minimum of 23.7 MB/],
    [bytes(33 * GB), /33 GB, is above the 32 GB/],
    [{ spareBytes: GB }, /needs 2 GB for dense weights and context, and a minimum of 23.7 MB/],
  ])("an impossible one is refused (%#)", (rest, message) => {
    const refusal = expect.objectContaining({ code: "over_budget", message: expect.stringMatching(message) });
    expect(() => resolve([offer("c", rest)])).toThrow(refusal);
  });
});

test("a forced stripe keeps every layer whole that fits, however little room that leaves", () => {
  const nodes = ["coordinator", "a", "b"].map((name) => node(name, 10.08 * 128 * 2.95e6, { diskBytesPerSec: 1e6 }));
  const plan = planPlacement(paperModel({ layers: 24 }), nodes, { placement: "striped" });
  expect(plan.layers.filter(({ kind }) => kind === "whole")).toHaveLength(10);
  expect(plan.prediction.hitRate).toBeGreaterThan(0.999);
});
