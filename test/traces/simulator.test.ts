import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { simulate } from "../../lab/traces/simulate.js";
import { parseStorage } from "../../lab/traces/speeds.js";
import { promptOf, skewedTrace, traceOf } from "./synthetic.js";

const EXPERT_BYTES = 1000;
const rows = async (trace, options) => (await simulate(trace, { expertSize: EXPERT_BYTES, ...options })).results;
const slots = (count) => ({ kind: "bytes", bytes: count * EXPERT_BYTES });
const upTo = (count) => Array.from({ length: count }, (_, at) => at + 1);
const named = (kind, depth = 1) => ({ kind, depth });
const check = (arbitrary, property, numRuns = 40) =>
  fc.assert(fc.asyncProperty(arbitrary, property), { seed: 7, numRuns });

const cases = fc.record({
  seed: fc.nat(),
  layers: fc.integer({ min: 1, max: 4 }),
  experts: fc.integer({ min: 4, max: 12 }),
  k: fc.integer({ min: 1, max: 4 }),
  prefill: fc.constantFrom(0, 3, 12),
  warm: fc.boolean(),
});

describe("properties", () => {
  test("no policy beats Belady", () =>
    check(cases, async ({ warm, ...shape }) => {
      const sizes = { capacity: upTo(shape.experts), memory: upTo(shape.layers * shape.experts).map(slots) };
      const results = await rows(skewedTrace(shape), { ...sizes, warm, policy: ["belady", "decay", "lru", "lfu"] });
      for (const [at, row] of results.entries())
        expect(row.misses).toBeGreaterThanOrEqual(results[at - (at % 4)].misses);
    }));

  test("LRU's hits never fall as capacity grows", () =>
    check(cases, async ({ warm, ...shape }) => {
      for (const sizes of [
        { capacity: upTo(shape.experts) },
        { memory: upTo(shape.layers * shape.experts).map(slots) },
      ]) {
        const misses = (await rows(skewedTrace(shape), { ...sizes, warm, policy: ["lru"] })).map((row) => row.misses);
        expect(misses).toEqual(misses.toSorted((a, b) => b - a));
      }
    }));

  test("LRU equals a plain list, and Belady the best of all choices", () =>
    check(fc.nat(), async (seed) => {
      const trace = skewedTrace({ seed, layers: 1, experts: 6, k: 2, prompts: 1, tokens: 14 });
      const steps = upTo(14).map((at) => [...trace.prompts[0].topk.subarray(2 * at - 2, 2 * at)].sort());
      let [list, misses] = [[], 0];
      let costs = new Map([[0, 0]]);
      const count = (bits) => bits.toString(2).replaceAll("0", "").length;
      for (const step of steps) {
        misses += step.filter((expert) => !list.includes(expert)).length;
        list = [...list.filter((expert) => !step.includes(expert)), ...step].slice(-3);
        const needed = step.reduce((bits, expert) => bits | (1 << expert), 0);
        const next = new Map();
        for (const [held, cost] of costs) {
          for (let kept = 0; kept < 64; kept++) {
            if ((kept & needed) !== needed || kept & ~(held | needed) || count(kept) > 3) continue;
            next.set(kept, Math.min(next.get(kept) ?? Infinity, cost + count(needed & ~held)));
          }
        }
        costs = next;
      }
      const results = await rows(trace, { capacity: [3], policy: ["lru", "belady"] });
      expect(results.map((row) => row.misses)).toEqual([misses, Math.min(...costs.values())]);
    }));

  test("with any predictor, depth and cluster, every access is counted once", () =>
    check(
      cases,
      async ({ warm, ...shape }) => {
        const trace = skewedTrace({ ...shape, layers: 5 });
        const results = await rows(trace, {
          capacity: [shape.k, shape.experts - 1].filter((capacity) => capacity >= shape.k),
          warm,
          workers: [0, 2],
          placement: ["striped", "layers", "stages"],
          predictor: [named("none"), named("previous-token"), named("oracle", 4)],
          prefetchWidth: [8, "auto"],
          storage: ["ssd", "instant"].map(parseStorage),
        });
        for (const row of results) {
          expect(row.decode.accesses).toBe(row.decode.tokens * 5 * shape.k);
          expect(row.resident_hit_rate + row.prefetch_hit_rate + row.late_hit_rate).toBeCloseTo(row.hit_rate, 9);
          expect(row.bytes_per_token).toBeLessThanOrEqual(row.loads_per_token * EXPERT_BYTES + 1e-6);
        }
      },
      8,
    ));
});

describe("time", () => {
  // Every token needs experts that no earlier one did.
  const shape = { layers: 4, experts: 400, k: 2 };
  const fresh = traceOf(shape, [promptOf(shape, 100, (token) => [2 * token, 2 * token + 1])]);
  const one = async (options) => (await rows(fresh, { capacity: [300], readers: [1], ...options }))[0];

  test.each([
    ["ssd", 0.43],
    ["Page cache", 0.27],
    ["1GbE", 28],
    ["2 ms", 2],
  ])("a miss on %s stalls for %f ms, and a layer takes 0.128", async (name, ms) => {
    const row = await one({ storage: [parseStorage(name)] });
    expect(row).toMatchObject({ hit_rate: 0, loads_per_token: 8, bytes_per_token: 8 * EXPERT_BYTES });
    expect(row.stall_ms_per_token).toBeCloseTo(8 * ms, 6);
    expect(row.tokens_per_sec).toBeCloseTo(1000 / (8 * ms + 4 * 0.128), 6);
  });

  test("readers overlap their waits, but not their turns on the disk", async () => {
    expect((await one({ readers: [4] })).stall_ms_per_token).toBeCloseTo(4 * (0.05 + 2 * 0.38), 6);
  });

  test("a prefetch is late unless the layer outlasts it, and then saves only the layer's time", async () => {
    const oracle = { predictor: [named("oracle")], prefetchWidth: [2] };
    const [late, timely] = [await one(oracle), await one({ ...oracle, layerMs: 1 })];
    expect(late).toMatchObject({ prefetch_hit_rate: 0, late_hit_rate: 3 / 8 });
    expect(late.stall_ms_per_token).toBeCloseTo(8 * 0.43 - 3 * 0.128, 6);
    expect(timely).toMatchObject({ prefetch_hit_rate: 6 / 8, late_hit_rate: 0 });
    expect(timely.stall_ms_per_token).toBeCloseTo(2 * 0.43, 6);
  });

  test("guessing further ahead gives a read more time", async () => {
    const sparse = traceOf(shape, [promptOf(shape, 100, (token, layer) => [layer === 3 ? token + 2 : 0, 1])]);
    const predictor = [1, 3].map((depth) => named("oracle", depth));
    const [near, far] = await rows(sparse, { capacity: [300], predictor, prefetchWidth: [2], layerMs: 0.15 });
    expect(near.prefetch_hit_rate).toBe(0);
    expect(far.prefetch_hit_rate).toBeCloseTo(1 / 8, 1);
    expect(far.stall_ms_per_token).toBeLessThan(near.stall_ms_per_token / 5);
  });

  test("wrong guesses stand in the way of demands", async () => {
    const guesses = fresh.prompts[0].topk.map((expert) => 399 - expert);
    const wrong = traceOf(shape, [{ ...fresh.prompts[0], guesses }]);
    const predictor = [named("none"), named("lookahead")];
    const [plain, guessing] = await rows(wrong, { capacity: [300], predictor, prefetchWidth: [2] });
    expect(guessing.wasted_loads_per_token).toBeGreaterThan(2);
    expect(guessing.tokens_per_sec).toBeLessThan(0.8 * plain.tokens_per_sec);
  });

  test("stripes pay a round trip in every layer, and a stage one for its worker", async () => {
    const trace = skewedTrace({ layers: 8, experts: 16, k: 12 });
    const options = { capacity: [16], workers: [0, 1], placement: ["striped", "layers", "stages"] };
    const results = await rows(trace, options);
    expect(results.map((row) => [row.round_trips_per_token, row.misses])).toEqual([
      [0, 0],
      [8, 0],
      [4, 0],
      [1, 0],
    ]);
    expect(results[1].wire_bytes_per_token).toBe(8 * 2 * 2 * 2048);
    for (const row of results) {
      expect(row.network_ms_per_token).toBeGreaterThanOrEqual(0.8 * row.round_trips_per_token);
      expect(1000 / row.tokens_per_sec).toBeCloseTo(8 * 0.128 + row.network_ms_per_token, 6);
    }
  });
});

test("each prompt starts cold unless warm, and a phase or a batch changes what is counted", async () => {
  const shape = { layers: 2, experts: 8, k: 1 };
  const prompt = promptOf(shape, 10, (token) => [token < 4 ? token % 2 : 2], { prefill: 4 });
  const counts = async (options) => {
    const [row] = await rows(traceOf(shape, [prompt, { ...prompt, family: "again" }]), { capacity: [8], ...options });
    return [row.tokens, row.accesses, ...row.families.map((family) => family.misses)];
  };
  expect(await counts({})).toEqual([20, 32, 6, 6]);
  expect(await counts({ warm: true })).toEqual([20, 32, 6, 0]);
  expect(await counts({ prefill: "tokens" })).toEqual([20, 40, 6, 6]);
  expect(await counts({ phase: "decode" })).toEqual([12, 24, 2, 2]);
  expect(await counts({ phase: "prefill" })).toEqual([8, 8, 4, 4]);
});
