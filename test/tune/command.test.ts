import { appendFileSync, existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { loadProfile } from "../../lab/tune/profile.js";
import { reportSections } from "../../lab/tune/report.js";
import { startTitan, titan } from "../support/cli.js";
import { generatedModel } from "../support/generated-models.js";
import { scratchDir } from "../support/scratch.js";

const folder = scratchDir();
const at = (name) => join(folder, name);
const WORKFLOW = `
rounds: 1
workload: prompts.txt
output_tokens: 4
corpus: code
windows: 1
window_tokens: 32
stages:
  - name: Exact
    preset: quality
    floor: { max_kl: 0 }
    sweep: { variant: small.gguf, memory: 1 kB, context: 4 }
  - name: lean
    preset: memory
    concurrency: 2
    floor: { max_kl: 50 }
    sweep: { context: 256 }
`;
const FLAGS = ["--threads", 1, "--wire", "exact", "-o", at("profile.yaml"), "--json"];
let model: string;
let result: object;

const run = (path, ...flags) => titan(["run", path, "-p", "Hello", "-n", 2, "--json", "--profile", ...flags]);

beforeAll(async () => {
  // Its KV cache at the default context, 34 MB, is far above the noise in a process's peak memory.
  model = await generatedModel("qwen3moe", { heads: 8, kvHeads: 8 });
  writeFileSync(at("prompts.txt"), "The river rose in the night\nBy morning\n");
  writeFileSync(at("workflow.yaml"), WORKFLOW);
  await titan(["quantize", model, "--set", "experts=q4_0", "-o", at("small.gguf")]);
  const { code, stdout, stderr } = await titan(["tune", model, at("workflow.yaml"), ...FLAGS]);
  expect(code, stderr).toBe(0);
  result = JSON.parse(stdout);
});

test("each stage gets the pick of its own preset and floor, from a fresh run", () => {
  const [exact, lean] = result.stages;
  expect(exact).toMatchObject({
    deployable: true,
    candidates: 8,
    untried: 0,
    pick: { name: "the defaults", quality: { kl_mean: 0 } },
  });
  expect(exact.trials[1]).toMatchObject({
    name: "small.gguf",
    speed: null,
    shortfalls: [expect.stringMatching(/^mean KL on code is .*, over 0$/)],
  });
  expect(exact.pruned.map(({ reason }) => reason).join("\n")).toMatch(
    /minimum[\s\S]*a context of 4 tokens cannot hold/,
  );
  expect(lean.pick.settings).toEqual({ ctx: "256", threads: "1", wire: "exact" });
  expect(lean.pick.speed.memory_bytes).toBeLessThan(lean.baseline.speed.memory_bytes);
  expect(lean.pick.speed.latency_ms).not.toBe(lean.trials[1].speed.latency_ms);
  expect(lean.explanation).toMatch(/^The pick is ctx=256: .* In a fresh run beside the defaults/);
  expect(readFileSync(at("profile.html"), "utf8")).toMatch(/Throughput against memory[\s\S]*<svg/);
  expect(reportSections(result)).toHaveLength(2);
});

test("with a floor that nothing meets, it names the nearest and writes nothing deployable; and it resumes", async () => {
  const args = ["tune", model, at("workflow.yaml"), ...FLAGS, "--min-tps", 1e8, "--budget", "0s"];
  const { code, stdout } = await titan([...args, "-o", at("none.yaml")]);
  const [exact, lean] = JSON.parse(stdout).stages;
  expect(exact.nearest.name).toBe("the defaults");
  expect([code, lean.deployable, lean.pick]).toEqual([1, false, null]);
  const quickest = lean.trials.toSorted((a, b) => b.speed.throughput_tps - a.speed.throughput_tps)[0];
  expect(lean.explanation).toContain(`The nearest candidate is ${quickest.name}: throughput is`);
  // With no time at all, these can only have come from the first run.
  expect(lean.trials.map(({ speed }) => speed)).toEqual(result.stages[1].trials.map(({ speed }) => speed));
  expect(await run(model, at("none.yaml"))).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("is not deployable"),
  });
  expect((await titan(args)).code).toBe(1);
  expect((await loadProfile(at("profile.yaml"))).deployable).toBe(true);
});

test("run and serve take a stage's settings, under the flags that were typed", async () => {
  const profile = [at("profile.yaml"), "--profile-stage", "LEAN"];
  const server = startTitan(["serve", model, "--port", 0, "--profile", ...profile]);
  try {
    const { wire, admission } = JSON.parse((await run(model, ...profile, "--wire", "fast")).stdout);
    // 256 tokens x 4 layers x 8 heads of 64, for keys and values, at 2 bytes.
    expect([wire, admission.kv_bytes]).toEqual(["fast", 256 * 4 * 8 * 64 * 2 * 2]);
    await expect.poll(() => server.output.stderr, { timeout: 60_000 }).toContain("with 256 tokens of context");
    expect(server.output.stderr).not.toContain("stale");
  } finally {
    server.child.kill();
    await server.done;
  }
});

test("a profile's variant takes the model's place, and a stale profile warns", async () => {
  const profile = await loadProfile(at("profile.yaml"));
  profile.stages[0].variant = { path: at("small.gguf"), hash: "of another file" };
  profile.hardware = { description: "a Mac mini", hash: "other" };
  writeFileSync(at("stale.json"), JSON.stringify(profile));
  appendFileSync(at("prompts.txt"), "One more\n");
  const { code, stdout, stderr } = await run(model, at("stale.json"));
  expect(code).toBe(0);
  expect(stderr).toMatch(/is stale: the model is not the one .*prompts.txt has changed; it was tuned on a Mac mini/);
  expect(JSON.parse(stdout).admission.expert_bytes).toBe((4 * 16 * 3 * 128 * 64 * 18) / 32);
});

test("mistakes are refused before anything runs", async () => {
  writeFileSync(at("bad.yaml"), "stages:\n  - name: a\n    floor: { max_kll: 1 }\n");
  writeFileSync(at("short.txt"), "Hi");
  const cases = [
    [[at("bad.yaml")], 'Did you mean "max_kl"?'],
    [["--corpus", at("short.txt")], "short.txt has 2 tokens"],
    [["--sweep", "threads=many"], "the sweep of threads"],
    [["-o", at("workflow.yaml")], "workflow.yaml exists and is not a profile"],
  ];
  for (const [args, message] of cases) {
    expect(await titan(["tune", model, ...args], { cwd: folder })).toMatchObject({
      code: 2,
      stderr: expect.stringContaining(message),
    });
  }
  expect(existsSync(at("titan-profile.yaml"))).toBe(false);
});
