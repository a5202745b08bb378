import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { overlay } from "../../cli/settings.js";
import { confirm } from "../../lab/tune/confirm.js";
import { dominates, PRESETS, paretoSet, pickBy } from "../../lab/tune/pareto.js";
import { placingOf, prune } from "../../lab/tune/prune.js";
import { hasPassed, objectivesOf, search } from "../../lab/tune/search.js";
import { biasOf, keyOf, nameOf } from "../../lab/tune/settings.js";
import { coveredMs } from "../../lab/tune/speed.js";
import { candidatesOf, usualSweep } from "../../lab/tune/sweep.js";

const same = (item) => item;
const point = (latency_ms, throughput_tps, memory_bytes, kl_mean) => ({
  latency_ms,
  throughput_tps,
  memory_bytes,
  kl_mean,
});
const baseline = { variant: "m.gguf", settings: {} };
const names = (candidates) => candidates.map((candidate) => nameOf(candidate, baseline));
const forecast = (more = {}) => ({
  objectives: point(1000, 10, 8e9, 0),
  kvBytesPerToken: 0,
  defaultContextTokens: 4096,
  signature: "a",
  readsDisk: true,
  usesWorkers: false,
  ...more,
});

test("throughput is counted over the time in which any answer is under way", () => {
  const spans = [
    [20, 25],
    [0, 10],
    [2, 4],
    [8, 12],
  ].map(([startMs, endMs]) => ({ startMs, endMs }));
  expect(coveredMs(spans)).toBe(17);
});

describe("picking", () => {
  test("the Pareto set is unbeaten, beats the rest, and holds every preset's pick", () => {
    const value = fc.integer({ min: 1, max: 5 });
    const points = fc.array(
      fc.tuple(value, value, value, value).map((values) => point(...values)),
      { minLength: 1 },
    );
    const property = fc.property(points, (all) => {
      const front = paretoSet(all, same);
      for (const one of all) expect(front.some((other) => dominates(other, one))).toBe(!front.includes(one));
      for (const preset of PRESETS) expect(front).toContain(pickBy(all, same, preset));
    });
    fc.assert(property, { seed: 3 });
  });

  test("each preset picks its own", () => {
    const all = [
      point(110, 19, 5, 0.02),
      point(100, 10, 9, 0.02),
      point(200, 20, 9, 0.02),
      point(400, 5, 2, 0.02),
      point(300, 8, 9, 0),
    ];
    expect(PRESETS.map((preset) => all.indexOf(pickBy(all, same, preset)))).toEqual([0, 1, 2, 3, 4]);
    expect(pickBy([point(400, 5, 100, 0), point(100, 20, 101, 0)], same, "memory").throughput_tps).toBe(20);
  });
});

describe("the sweep", () => {
  test("has each combination once, with the defaults first", () => {
    const sweep = { nodes: ["none", "a+b"], placement: ["auto", "striped"], wire: ["fast"], bias: ["0"] };
    expect(names(candidatesOf(baseline, sweep))).toEqual([
      "the defaults",
      "placement=striped",
      "placement=local",
      "nodes=a,b",
      "nodes=a,b, placement=striped",
    ]);
  });

  test("turns every knob that the flags leave open", () => {
    const sweep = usualSweep({ memory: "8GB" }, { workers: ["a", "b"], threads: 8, neededTokens: 300 });
    expect(Object.keys(sweep).filter((knob) => sweep[knob].length > 0)).toEqual([
      "nodes",
      "placement",
      "threads",
      "batch",
      "context",
      "wire",
      "prefetch",
      "bias",
    ]);
    expect(sweep.nodes).toEqual(["none", "a"]);
  });

  test("is pruned by the planner, with reasons", () => {
    const candidates = candidatesOf(baseline, { memory: ["1", "2", "3", "4", "5"], context: ["64"], bias: ["0.5"] });
    const byMemory = {
      1: { refusal: "too small" },
      2: forecast(),
      3: forecast({ signature: "b", objectives: point(9000, 2, 8e9, 0) }),
      4: forecast({ signature: "c", objectives: point(500, 20, 20e9, 0) }),
      5: forecast({ signature: "d", objectives: point(900, 11, 9e9, 0), readsDisk: false }),
    };
    const outlooks = new Map(
      candidates.map((one) => [keyOf(placingOf(one)), byMemory[one.settings.memory] ?? forecast()]),
    );
    const { kept, dropped } = prune(candidates, outlooks, { floor: { maxMemory: 10e9 }, neededTokens: 100 });
    expect(names(kept)).toEqual(["the defaults", "memory=5", "route-bias=0.5 (lossy)"]);
    expect(dropped.map(({ count, reason }) => `${count}: ${reason}`)).toEqual([
      "4: too small",
      "2: the planner places it just as it does the defaults",
      "2: the planner expects the defaults to be 5 times as fast in no more memory",
      "2: the memory that the planner predicts is 20 GB, over 10 GB",
      "10: a context of 64 tokens cannot hold the workload's 100",
      "1: every expert is resident, so prefetch and bias change nothing",
    ]);
  });

  test("a typed flag displaces its rivals in a profile", () => {
    expect(overlay({ memory: 1, threads: 2, localWorkers: 2 }, { capacity: 4, nodes: ["a"] })).toEqual({
      threads: 2,
      capacity: 4,
      nodes: ["a"],
    });
  });
});

describe("the search", () => {
  /** A machine on which threads and bias buy speed, and bias costs quality. */
  async function searched({
    deadlineMs = Infinity,
    rate = (_candidate, _fresh) => undefined,
    kl = (_fresh) => 0,
  } = {}) {
    const trials = {
      async quality(candidate, { fresh, signal }) {
        signal.throwIfAborted();
        const scores = { name: "text", kl_mean: biasOf(candidate) / 10 + kl(fresh) };
        return { value: { ...scores, corpora: [scores] }, elapsedMs: 0 };
      },
      async speed(candidate, { fresh }) {
        if (candidate.settings.threads === "9") throw new Error("out of threads");
        const tps = rate(candidate, fresh) ?? Number(candidate.settings.threads ?? 1) * (1 + biasOf(candidate));
        return { value: { latency_ms: 1000 / tps, throughput_tps: tps, memory_bytes: 1e9 }, elapsedMs: 0 };
      },
    };
    const candidates = candidatesOf(baseline, { threads: ["2", "9"], bias: ["0.25", "0.75", "1"] }).map((one) => ({
      ...one,
      forecast: forecast(),
    }));
    const goal = { name: "s", preset: "throughput", floor: { maxKl: 0.05 } };
    const request = {
      goal,
      baseline,
      candidates,
      trials,
      deadlineMs,
      rounds: 2,
      signal: new AbortController().signal,
    };
    const found = await search(request);
    return {
      ...found,
      ...(await confirm(pickBy(found.tried.filter(hasPassed), objectivesOf, "throughput"), found.tried[0], request)),
    };
  }

  test("finds the best within the floor, and does not run what is lossier than a failure", async () => {
    const { tried, dropped, untried, pick, baseline: defaults } = await searched();
    expect(pick.candidate.settings).toEqual({ threads: "2", "route-bias": "0.25" });
    expect([pick.runs.length, defaults.runs.length, pick.shortfalls, untried]).toEqual([2, 2, [], 0]);
    expect(tried.filter(({ candidate }) => biasOf(candidate) > 0.25)).toMatchObject([
      { speed: undefined, shortfalls: [{ reason: "mean KL on text is 0.075, over 0.05" }] },
    ]);
    expect(dropped).toMatchObject([{ count: 5 }]);
    expect(tried.map(({ shortfalls }) => shortfalls[0]?.reason)).toContain("it failed: out of threads");
  });

  test("with no time, only the defaults run", async () => {
    expect(await searched({ deadlineMs: 0 })).toMatchObject({
      tried: [{}],
      untried: 11,
      pick: { candidate: baseline },
    });
  });

  test("a favourite that loses the fresh run gives way to the defaults", async () => {
    const { pick, overturned } = await searched({
      rate: ({ settings }, fresh) => (fresh && settings.threads ? 0.5 : undefined),
    });
    expect([pick.candidate.settings, overturned.candidate.settings.threads]).toEqual([{}, "2"]);
  });

  test("a floor that the fresh run misses is not met", async () => {
    expect((await searched({ kl: (fresh) => (fresh ? 1 : 0) })).pick.shortfalls).toHaveLength(1);
  });
});
