import { once } from "node:events";
import { createServer } from "node:http";
import { setImmediate } from "node:timers/promises";
import fc from "fast-check";
import { expect, test } from "vitest";
import { estimateMean, estimateRatio } from "../../core/statistics.js";
import { Endpoint } from "../../lab/bench/launch/endpoint.js";
import { playTurns, timingOf } from "../../lab/bench/launch/timing.js";
import { planLaunches } from "../../lab/bench/plan.js";
import { formatCsv } from "../../lab/bench/results/csv.js";
import { ResultsFile, readResults } from "../../lab/bench/results/file.js";
import { summarise } from "../../lab/bench/results/summary.js";
import { runSideBySide } from "../../lab/bench/schedule.js";
import { fileOf, jsonLines, repeatsAt, runRecord } from "./helpers.js";

test("a file cut off anywhere in a line keeps its whole records, and takes more", async () => {
  const whole = runRecord({ text: "naïve 日本語" });
  const bytes = Buffer.from(jsonLines([whole, whole]));
  for (const end of [bytes.length / 2 + 1, bytes.lastIndexOf("日") + 1, bytes.length - 2]) {
    const path = fileOf("cut.jsonl", bytes.subarray(0, end));
    expect(await readResults(path)).toEqual([whole]);
    (await ResultsFile.open(path)).append([whole]);
    expect(await readResults(path)).toEqual([whole, whole]);
  }
  expect(await readResults(fileOf("cut.jsonl", bytes.subarray(0, 40)))).toEqual([]);
});

test("another kind of file, or a newer version, is refused", async () => {
  await expect(ResultsFile.open(fileOf("notes.txt", "my notes\n"))).rejects.toThrow(/not a results file/);
  await expect(readResults(fileOf("r.jsonl", runRecord({ version: 2 })))).rejects.toThrow(/version 2/);
});

test("a run that lost a worker is counted, and is in no mean", () => {
  const runs = [...repeatsAt([20, 22]), runRecord({ repeat: 3, gen_tps: 2, lost_workers: ["mini"] })];
  expect(summarise(runs)).toMatchObject([{ runs: 3, marked_runs: 1, gen_tps: { value: 21 } }]);
});

test("formulas stay text in CSV", () => {
  const csv = formatCsv([runRecord({ leader: "@SUM(A1)", prompt: '=HYPERLINK("x")', text: " +1\n-2", arm: "-a" })]);
  for (const cell of [`"'@SUM(A1)"`, `"'=HYPERLINK(""x"")"`, `"' +1\n-2"`, `"'-a"`]) expect(csv).toContain(`,${cell}`);
  expect(csv).toContain(",20,100,200,");
});

test("intervals are Student's and Welch's", () => {
  expect(estimateMean([10, 12, 14]).high).toBeCloseTo(12 + (4.303 * 2) / Math.sqrt(3), 3);
  const { value, high } = estimateRatio([1, 2, 3].map(Math.exp), [0, 1, 2].map(Math.exp));
  expect(Math.log(value)).toBeCloseTo(1, 6);
  expect(Math.log(high)).toBeCloseTo(1 + 2.776 * Math.sqrt(2 / 3), 3);
});

test("concurrent rates are totals, and decode starts once every request has its first token", () => {
  const answer = (arrivalsMs) => ({ text: "", promptTokens: 30, cachedTokens: 0, generatedTokens: 3, arrivalsMs });
  expect(timingOf([answer([100, 200, 250]), answer([200, 250, 300])])).toMatchObject({
    ttft_ms: 150,
    prompt_tps: 300,
    gen_tps: 30,
    itl_p50_ms: 50,
  });
});

test("arms are interleaved, share a load if only their prompts differ, and load afresh for each cold run", () => {
  const prompt = { input: "a", split: "fit", followUps: [] };
  const arm = (label, settings, cold = false) => ({
    arm: { name: "", label, settings, workers: [], options: { cold }, concurrency: 1 },
    cases: [1, 2].map((length) => ({ prompts: [prompt], length })),
    repeats: 2,
  });
  const arms = [arm("a", { family: "x" }), arm("b", { family: "y" }), arm("c", { start: "cold" }, true)];
  const launches = planLaunches(arms, { prompts: [prompt] }, 1).map(
    ({ warmups, runs }) => `${warmups.length}${runs.map((run) => run.arm.label).join("")}`,
  );
  expect(launches).toEqual(["1aabb", "0c", "0c", "0c", "0c", "1aabb"]);
});

test("a launch runs exactly when no earlier unfinished launch shares a machine with it", async () => {
  const claim = fc.oneof(
    { weight: 6, arbitrary: fc.subarray(["a", "b", "c", "d"], { minLength: 1 }) },
    { weight: 1, arbitrary: fc.constant("everything") },
  );
  const clash = (x, y) =>
    x.claim === "everything" || y.claim === "everything" || x.claim.some((host) => y.claim.includes(host));
  const property = fc.asyncProperty(
    fc.array(fc.record({ claim, turns: fc.nat(3) }), { maxLength: 10 }),
    async (launches) => {
      const [started, ended] = [new Set(), new Set()];
      const free = (launch) =>
        launches.slice(0, launches.indexOf(launch)).every((other) => ended.has(other) || !clash(launch, other));
      await runSideBySide(launches, async (launch) => {
        expect(free(launch)).toBe(true);
        started.add(launch);
        for (let turn = 0; turn <= launch.turns; turn++) await setImmediate();
        expect(launches.filter((other) => free(other) && !started.has(other))).toEqual([]);
        ended.add(launch);
      });
      expect(ended.size).toBe(launches.length);
    },
  );
  await fc.assert(property, { seed: 6, numRuns: 200 });
});

test("a retry asks the last turn again, and only its answer stays in the conversation", async () => {
  const asked = [];
  const prompt = { input: [{ role: "user", content: "a" }], followUps: ["b", { retry: true }, "c"] };
  await playTurns({ prompts: [prompt] }, async ([input], turn) => {
    asked.push(input.map(({ content }) => content).join(""));
    return { answers: [{ text: String(turn), promptTokens: 1, cachedTokens: 0, generatedTokens: 1, arrivalsMs: [1] }] };
  });
  expect(asked).toEqual(["a", "a1b", "a1b", "a1b3c"]);
});

test("a request that finds its connection closed is sent once more, and no oftener", async ({ onTestFinished }) => {
  const closes = [true, false, true, true];
  const server = createServer((request, response) =>
    closes.shift() ? request.socket.end() : response.end('data: {"choices":[{"text":"a"}]}\n'),
  );
  onTestFinished(() => server.close().closeAllConnections());
  await once(server.listen(0, "127.0.0.1"), "listening");
  const endpoint = new Endpoint(`http://127.0.0.1:${server.address().port}`, undefined, AbortSignal.timeout(10_000));
  const ask = () => endpoint.ask("Hello", { length: 1, seed: 0, reuse: false }, 0);
  expect((await ask()).text).toBe("a");
  await expect(ask()).rejects.toThrow("cannot be reached");
});
