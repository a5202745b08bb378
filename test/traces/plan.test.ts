import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { parse } from "yaml";
import { parseRanges } from "../../coordinator/placement/expert-ranges.js";
import { planPlacement } from "../../coordinator/placement/plan-placement.js";
import { placeByRouting } from "../../lab/traces/place-by-routing.js";
import { layoutOfTrace, oneMachine } from "../../lab/traces/setup.js";
import { readLayout } from "../../models/read-layout.js";
import { titan } from "../support/cli.js";
import { seededRandom } from "../support/generated/random.js";
import { generatedModel } from "../support/generated-models.js";
import { promptOf, saved, skewedTrace, traceOf } from "./synthetic.js";

const SHAPE = { layers: 4, experts: 16, k: 4 };
const random = seededRandom("groups", 0);
/** Experts that are equal modulo 4 always fire together. */
const grouped = traceOf(SHAPE, [
  promptOf(SHAPE, 300, () => {
    const group = random.below(4);
    return [0, 4, 8, 12].map((expert) => expert + group);
  }),
]);

let model;
beforeAll(async () => {
  model = await generatedModel("qwen3moe");
});

test("plan --traces keeps experts that fire together on one node, and simulate replays the plan", async () => {
  const folder = await saved(grouped);
  const [cluster, file] = ["cluster.yaml", "plan.yaml"].map((name) => join(folder, name));
  const machine = "machine: { chip: M4 Pro, memory: 48 GB }";
  writeFileSync(cluster, `coordinator: { ${machine} }\nworkers:\n  - { name: mini, ${machine} }\n`);
  const paper = ["--cluster", cluster, "--paper", "--json"];
  const { stdout, stderr } = await titan([
    "plan",
    model,
    ...paper,
    "--placement",
    "striped",
    "--traces",
    folder,
    "-o",
    file,
  ]);
  expect(stdout, stderr).not.toBe("");
  for (const { experts } of parse(readFileSync(file, "utf8")).layers) {
    const remote = [...parseRanges(String(experts.mini), 16)];
    expect([remote.length, new Set(remote.map((expert) => expert % 4)).size]).toEqual([8, 2]);
  }
  const plan = JSON.parse(stdout);
  expect(plan.predicted.gen_tps).toBeGreaterThan(1.3 * plan.routing.gen_tps_without);

  const replay = await titan(["simulate", folder, "--model", model, ...paper, "--placement", `striped,${file}`]);
  const [dealt, planned] = JSON.parse(replay.stdout).results;
  expect(dealt.round_trips_per_token).toBeGreaterThan(3);
  expect(planned.round_trips_per_token).toBeCloseTo(2, 0);
  expect(planned.tokens_per_sec).toBeCloseTo(plan.predicted.gen_tps, 3);
});

async function refine(trace, budgets, options = {}) {
  const layout = layoutOfTrace(trace);
  const [own] = oneMachine(layout, {}).facts;
  const facts = budgets.map((part, node) => {
    const [name, budgetBytes] = [`n${node}`, part * layout.expertBytes];
    return { ...own, name, key: name, machine: name, budgetBytes, roomBytes: budgetBytes };
  });
  const before = { ...planPlacement(layout, facts, options), facts, measured: false };
  return { before, layout, ...(await placeByRouting(layout, before, trace, options)) };
}

test("routing that uses few experts stays local and needs little memory, where the usual guess would shard", async () => {
  const shape = { layers: 8, experts: 64, k: 8 };
  const narrow = { ...skewedTrace({ ...shape, experts: 10, tokens: 100 }), ...shape };
  const { before, placed, routing, layout } = await refine(narrow, [0.25, 0.5, 0.5]);
  expect([before.kind, placed.kind]).toEqual([expect.not.stringMatching("local"), "local"]);
  expect(placed.prediction.hitRate).toBe(1);
  expect(routing.nodes[0].sufficient_bytes / layout.expertBytes).toBeCloseTo(10 / 64, 1);
});

test("shares follow the routing, within every budget, and replicas stay", async () => {
  const shape = { layers: 8, experts: 64, k: 8 };
  const narrow = { ...skewedTrace({ ...shape, experts: 20, tokens: 100 }), ...shape };
  const { before, placed, routing } = await refine(narrow, [0.25, 0.3, 0.3], { placement: "striped", replicas: 1 });
  const own = ({ layers }) => layers.flatMap(({ owners }) => owners.filter(([first]) => first === 0)).length;
  expect(own(placed)).toBeGreaterThan(own(before));
  expect(placed.prediction.decodeTokensPerSec).toBeGreaterThan(routing.gen_tps_without);
  for (const [node, { arenaBytes }] of placed.nodes.entries())
    expect(arenaBytes).toBeLessThanOrEqual(placed.facts[node].budgetBytes);
  for (const nodes of placed.layers.flatMap(({ owners }) => owners)) {
    if (nodes[0] !== 0) expect(new Set(nodes.filter(Boolean)).size).toBe(2);
  }
});

test("a forced stripe does not group a worker's share into experts that never fire", async () => {
  const shape = { layers: 8, experts: 64, k: 8 };
  const narrow = { ...skewedTrace({ ...shape, experts: 10, tokens: 100 }), ...shape };
  const { placed } = await refine(narrow, [0.6, 0.3, 0.3], { placement: "striped" });
  // Half of a quarter of an equal part.
  for (const { workShare } of placed.prediction.nodes.slice(1)) expect(workShare).toBeGreaterThanOrEqual(1 / 24);
});

test("a trace of another shape is refused before anything is planned", async () => {
  const other = await saved(skewedTrace({ ...SHAPE, experts: 32 }));
  const { name } = await readLayout(model);
  const refused = await titan(["plan", model, "--traces", other]);
  expect(refused).toMatchObject({
    code: 2,
    stderr: expect.stringContaining(`32 experts, 4 a token, where ${name} has`),
  });
});
