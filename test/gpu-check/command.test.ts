import { readdirSync, readFileSync } from "node:fs";
import { homedir, hostname, userInfo } from "node:os";
import { expect, test } from "vitest";
import { formatGpuReport } from "../../cli/gpu-report.js";
import { titanHome, titanVersion } from "../../core/paths.js";
import { checkGpu } from "../../lab/gpu-check/check.js";
import { anonymise } from "../../lab/gpu-check/machine.js";
import { startTitan, titan } from "../support/cli.js";
import { until } from "../support/network/tools.js";

const QUICK = ["check-gpu", "--backend", "cpu", "--no-speed", "--models", "gpt-oss"];
const savedText = () => readFileSync(titanHome("titan-gpu-report.json"), "utf8");
const verdicts = ({ checks }) => Object.fromEntries(checks.map(({ path, verdict }) => [path, verdict]));
const spoiling = (faults) => ({
  env: { FAULTS: JSON.stringify(faults), NODE_OPTIONS: `--import=${new URL("faults.mjs", import.meta.url)}` },
});

test("every path passes on the CPU and is timed, and nothing is left behind", async () => {
  const report = await checkGpu({
    backend: "cpu",
    models: ["gpt-oss"],
    timed: { layers: 3, width: 64, hidden: 32 },
    threads: 1,
    timeoutMs: 100_000,
  });
  expect(report, JSON.stringify(report)).toMatchObject({
    verdict: "pass",
    backend: "cpu",
    versions: { titan: titanVersion },
  });
  expect(Object.keys(verdicts(report))).toEqual(["stock", "slots", "streamed", "striped", "stages", "stages-streamed"]);
  expect(report.speeds.map(({ prefill, decode }) => prefill.tps > 0 && decode.ratio > 0)).toEqual(Array(4).fill(true));
  expect(formatGpuReport(report)).toMatch(/^gpt-oss( +ok \S+){6}$[\s\S]*^stages +\d+ +[\d.]+x[\s\S]*^PASS$/m);
  expect(readdirSync(titanHome("cache"))).toEqual([]);
});

test("a crash, wrong logits and a lost worker each fail their own check, and the report names nobody", async () => {
  const faults = { slots: "abort", streamed: "wrong prefill", striped: "lose a worker" };
  const { code, stdout } = await titan([...QUICK, "--json"], spoiling(faults));
  const report = JSON.parse(savedText());
  expect([code, report.verdict, JSON.parse(stdout)]).toEqual([1, "fail", report]);
  expect(verdicts(report)).toEqual({
    stock: "pass",
    slots: "crash",
    streamed: "differs",
    striped: "error",
    stages: "pass",
    "stages-streamed": "pass",
  });
  expect(report.checks[1].log).toContain("~/ggml.c:1: GGML_ASSERT failed on HOST");
  expect(report.checks[3].problem).toBe("local-1 was lost");
  for (const name of [titanHome(), `${homedir()}/`]) expect(savedText()).not.toContain(name);
});

test("without a reference the other paths are skipped", async () => {
  const { code, stdout } = await titan(QUICK, spoiling({ stock: "abort" }));
  expect([code, stdout]).toEqual([1, expect.stringMatching(/gpt-oss +CRASH( +SKIPPED){5}\n\n.*ended with SIGKILL/)]);
});

test.each([
  [["--backend", process.platform === "darwin" ? "cuda" : "metal"], "error", /back end is not available/],
  [["--timeout", "0.001s"], "timeout", /no result in 1 ms/],
])("with %j there is still a report", async (flags, verdict, problem) => {
  expect(await titan([...QUICK, ...flags])).toMatchObject({
    code: 1,
    stdout: expect.stringMatching(/\nNOT CHECKED\n$/),
  });
  expect(JSON.parse(savedText()).no_device).toMatchObject({ verdict, problem: expect.stringMatching(problem) });
});

test("Ctrl-C leaves an unfinished report, and no models", async () => {
  const { child, output, done } = startTitan(QUICK);
  await until("the first check", () => output.stderr.includes("Checking"));
  child.kill("SIGINT");
  expect([(await done).code, JSON.parse(savedText()).verdict]).toEqual([130, "unfinished"]);
  expect(readdirSync(titanHome("cache"))).toEqual([]);
});

test("names are taken out only where they stand alone", () => {
  const { username } = userInfo();
  expect(anonymise(`${username}@${hostname()} x${username}x ${titanHome("a")}`)).toBe(
    `USER@HOST x${username}x TITAN_HOME/a`,
  );
});
