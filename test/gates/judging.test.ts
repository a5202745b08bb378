import fc from "fast-check";
import { expect, test } from "vitest";
import { formatJunit } from "../../lab/gates/junit.js";
import { cacheGate, memoryGate, metricGate, scalingGate } from "../../lab/gates/measured-gates.js";
import { judgeGreedy, judgeNumerical } from "../../lab/gates/output-gates.js";
import { nodeRecord, repeatsAt, runRecord } from "../bench/helpers.js";

const runsOf = (now, baseline = {}) => ({ now: (arm) => now[arm] ?? [], baseline: (arm) => baseline[arm] ?? [] });
const verdicts = ({ findings }) => findings.map(({ verdict }) => verdict);
const versus = (a, b, min) =>
  verdicts(
    metricGate({ metric: "gen_tps", arm: "a", relativeTo: "b", min }, runsOf({ a: repeatsAt(a), b: repeatsAt(b) })),
  )[0];

test("a speed gate passes, fails or stays open by its interval", () => {
  expect(versus([20, 20.1, 19.9], [20, 19.9, 20.1], 0.95)).toBe("pass");
  expect(versus([17, 17.2, 16.8], [20, 20.2, 19.8], 0.95)).toBe("fail");
  expect(versus([14, 17, 20], [17, 20, 23], 0.95)).toBe("inconclusive");
  expect(versus([10], [20], 0.95)).toBe("inconclusive");
});

test.each([3, 5])("with %i repeats and no tolerance, an arm is slower than itself in under 1 of 20 runs", (repeats) => {
  const TRIALS = 600;
  const draws = fc.sample(fc.noBias(fc.nat(1e6)), { seed: repeats, numRuns: 6 * TRIALS * repeats });
  const uniform = () => draws.pop() / 1e6;
  // Noise of some percent, and in one repeat of ten a busy machine that costs a third.
  const rates = () =>
    Array.from({ length: repeats }, () => 20 * (0.9 + 0.1 * (uniform() + uniform())) * (uniform() < 0.1 ? 0.67 : 1));
  const regressions = Array.from({ length: TRIALS }, () => versus(rates(), rates(), 1)).filter(
    (verdict) => verdict === "fail",
  );
  expect(regressions.length).toBeGreaterThan(0);
  expect(regressions.length / TRIALS).toBeLessThan(1 / 20);
});

test("a baseline is compared only on the prompts that it shares", () => {
  const now = [...repeatsAt([20, 20]), ...repeatsAt([2, 2], { prompt: "A new one" })];
  const gate = { metric: "gen_tps", arm: "titan", relativeTo: "baseline", min: 0.95 };
  expect(verdicts(metricGate(gate, runsOf({ titan: now }, { titan: repeatsAt([20, 20]) })))).toEqual(["pass"]);
});

test("the cache is judged against a threshold, else a baseline, else the prediction", () => {
  const poor = [runRecord({ hit_rate: 0.55, disk_bytes_per_token: 1.2e8 })];
  const arms = { titan: poor, "small cache, no prefetch": poor };
  expect(verdicts(cacheGate({}, runsOf(arms)))).toEqual(["fail", "pass"]);
  expect(verdicts(cacheGate({}, runsOf(arms, arms)))).toEqual(["pass", "pass"]);
  expect(verdicts(cacheGate({ bytes_per_token: 1e8 }, runsOf(arms, arms)))).toEqual(["fail"]);
});

test("scaling fails if a worker computed nothing, however good the speed", () => {
  const nodes = [nodeRecord("coordinator"), nodeRecord("busy"), nodeRecord("idle", { expert_rows: 0 })];
  const { findings } = scalingGate(
    {},
    runsOf({ cluster: repeatsAt([40, 40], { nodes }), "one node": repeatsAt([20, 20]) }),
  );
  expect(findings).toMatchObject([{ verdict: "fail", node: "idle" }, { verdict: "pass" }, { verdict: "pass" }]);
});

test("memory fails for a cache past its budget, also where the process's size says nothing", () => {
  const nodes = [
    nodeRecord("a", { backend: "cuda", peak_rss_bytes: 9e9 }),
    nodeRecord("b", { backend: "cuda", peak_expert_bytes: 4.1e9 }),
  ];
  expect(verdicts(memoryGate({}, [runRecord({ nodes })]))).toEqual(["pass", "fail"]);
});

test("across chips, logits are judged by KL and a near-tie leaves greedy open", () => {
  const divergence = { promptId: "p", position: 3, expected: "a", got: "b", margin: 0.01 };
  const trial = { label: "", tokens: 8, largestDifference: 0.2, meanKl: 0.002, idle: [], culprits: [], divergence };
  const trials = [
    { ...trial, inexact: true },
    { ...trial, inexact: false },
  ];
  expect(verdicts(judgeNumerical([...trials, { ...trials[0], meanKl: Number.NaN }], {}, ""))).toEqual([
    "pass",
    "fail",
    "fail",
  ]);
  expect(verdicts(judgeGreedy(trials, ""))).toEqual(["inconclusive", "fail"]);
});

test("JUnit escapes what it quotes, and fails an open gate only if strict", () => {
  const gates = [{ name: '<a href="x">', verdict: "inconclusive", summary: "\u0001]]>&", findings: [] }];
  expect(formatJunit(gates, [], false)).toContain(
    'name="&lt;a href=&quot;x&quot;&gt;"><skipped message="inconclusive: \uFFFD]]&gt;&amp;"/>',
  );
  expect(formatJunit(gates, [], true)).toContain('failures="1"');
});
