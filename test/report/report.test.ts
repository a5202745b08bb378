import { readFileSync } from "node:fs";
import { pathToFileURL } from "node:url";
import { expect, onTestFinished, test } from "vitest";
import { drawChart } from "../../lab/report/charts.js";
import { fileOf, jsonLines, nodeRecord, repeatsAt, runRecord, stamp } from "../bench/helpers.js";
import { browserPath, launchBrowser, NO_BROWSER, openPage, PHONE } from "../support/browser.js";
import { titan } from "../support/cli.js";

const HOSTILE = '"><img src=x onerror=alert(1)></svg></title><script>alert(2)</script> | [a](b) ```';

function results(id, speed) {
  const arm = (count, gigabytes) => {
    const nodes = ["coordinator", HOSTILE]
      .slice(0, count)
      .map((name) => nodeRecord(name, { budget_bytes: gigabytes * 1e9 }));
    const settings = { nodes: `${count}`, memory: `${gigabytes} GB` };
    const rates = [1, 1.01, 0.99].map((noise) => noise * speed * count * gigabytes);
    return repeatsAt(rates, {
      ...stamp(id, id),
      arm: `${count} x ${gigabytes} ${HOSTILE}`,
      settings,
      nodes,
      prompt: HOSTILE,
      text: HOSTILE,
    });
  };
  const gate = (name, verdict) => ({
    ...stamp(id, id),
    kind: "gate",
    name,
    verdict,
    summary: HOSTILE,
    findings: [{ verdict, node: HOSTILE, text: HOSTILE }],
  });
  const runs = [arm(1, 2), arm(1, 4), arm(2, 2), arm(2, 4)].flat();
  const marked = { ...runs[0], repeat: 4, gen_tps: 999, lost_workers: ["mini"] };
  return jsonLines([...runs, marked, gate("greedy", "pass"), gate("link", "fail")]);
}

const before = fileOf("before.jsonl", results("before", 10));
const after = fileOf("after.jsonl", `${results("after", 8)}{"version":1,"ti`);
const reported = await titan(["report", before, after]);
const [html, markdown] = reported.stdout.trim().split("\n");

test("the page opens offline with verdicts first, and shows hostile names as text", async (context) => {
  context.skip(!browserPath, NO_BROWSER);
  const browser = await launchBrowser();
  onTestFinished(() => browser.close());
  const { page, problems } = await openPage(browser, pathToFileURL(html).href, { colorScheme: "dark" });
  expect(await page.locator("h2").allTextContents()).toEqual([
    "Verdicts",
    "Change from before to after",
    "Speed",
    "Speed by node count",
    "Speed by memory",
    "Latency",
    "Where a token's time goes",
    "Machines",
    "What was run",
  ]);
  expect(await page.locator("tbody tr").first().locator("td").allTextContents()).toEqual(["link", "fail", HOSTILE]);
  expect(await page.locator(".tile b").allTextContents()).toEqual(["1 failed", "64 tok/s", "100 tok/s", "200 ms"]);
  expect(await page.locator("#section-1").textContent()).toContain("1 of 13 runs lost a worker (mini)");
  expect(await page.locator("#section-2 .badge.bad").allTextContents()).toEqual(Array(4).fill("−20%"));
  expect(await page.locator("#section-4 figure").first().locator("circle").count()).toBe(4);
  expect(await page.locator("pre").last().textContent()).toBe(HOSTILE);
  expect(await page.locator("img, script").count()).toBe(0);
  expect(await page.evaluate("getComputedStyle(document.body).backgroundColor")).toBe("rgb(16, 20, 27)");
  await page.setViewportSize(PHONE.viewport);
  expect(await page.evaluate("document.documentElement.scrollWidth")).toBe(PHONE.viewport.width);
  expect(problems).toEqual([]);
});

test("the Markdown has the same verdicts, with no live markup, and the cut line is reported", () => {
  expect(reported.stderr).toContain("line 16 is cut off");
  const prose = readFileSync(markdown, "utf8").replace(/^````text\n.*\n````$/gm, "");
  expect(prose).toContain("| link | fail |");
  expect(prose).not.toMatch(/<|[^\\]\[a\]/);
});

test("a report never replaces its input, and refuses a file of another kind", async () => {
  const named = fileOf("results.md", runRecord());
  expect(await titan(["report", named])).toMatchObject({ code: 2, stderr: expect.stringContaining("overwritten") });
  expect(await titan(["report", fileOf("a.json", "[1]")])).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("not a results file"),
  });
});

test.each([[[]], [[0]], [[5, 5]], [[-3, 1e12]], [[Number.NaN, Infinity, 1e-9]]])(
  "charts draw the values %j",
  (values) => {
    const points = values.map((value) => ({ x: value, y: value, low: -Infinity, high: Infinity }));
    const charts = [
      ...[false, true].map((log) => ({
        kind: "line",
        x: { label: "", log },
        y: { label: "", log },
        series: [{ name: "", points }],
      })),
      {
        kind: "bar",
        axis: { label: "" },
        parts: ["a"],
        rows: values.map((value) => ({ label: "", values: [value], low: 0, high: Infinity })),
      },
    ];
    for (const chart of charts) expect(drawChart({ title: "", ...chart }).source).not.toMatch(/NaN|Infinity/);
  },
);
