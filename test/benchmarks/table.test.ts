import { copyFileSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { ARM } from "../../benchmarks/compare/rows.js";
import { headlineTable, readRows, record, summaryTable, writeRows } from "../../benchmarks/compare/table.js";
import { packageRoot } from "../../core/paths.js";
import { scratchDir } from "../support/scratch.js";

const row = (arms) => ({ hardware: "A machine", setup: "A set-up.", placement: "stages", arms });
const pooled = (decode) =>
  row({
    [ARM.auto]: { prefill: [120, 120, 120], decode },
    [ARM.alone]: { prefill: [100, 100, 100], decode: [1, 1, 90] },
    [ARM.layers]: { prefill: [50, 50, 50], decode: [10, 20, 40] },
  });
const START = row({ [ARM.auto]: { "first token": [2] }, [ARM.layers]: { "first token": [7] } });

function files(text = "Before\n<!-- results: begin -->\nold\n<!-- results: end -->\nAfter\n") {
  const folder = scratchDir();
  const [page, readme, results] = ["page.md", "readme.md", "results.json"].map((name) => join(folder, name));
  for (const path of [page, readme]) writeFileSync(path, text);
  return { page, readme, results };
}

test("each figure is set, round by round, against the arm that is best at it", () => {
  const table = summaryTable({ "cpu-auto": pooled([20, 22, 60]) });
  expect(table).toContain("| decode, tok/s | 22 | 20: RPC by layers | 1.50x (1.10 to 2.00) |");
  expect(table).toContain("| 120 | 100: llama.cpp on one node | 1.20x (1.20 to 1.20) |");
  expect(table).toContain("| `gpu-auto` | not run |");
});

test("rounds that disagree on the winner are called even, whatever their median", () => {
  expect(summaryTable({ "cpu-auto": pooled([20, 22, 20]) })).toContain("| about even (0.50 to 2.00) |");
});

test("the README's table shows a loss, and says which cells were not measured", () => {
  const table = headlineTable({
    "wide-half": row({ [ARM.auto]: { prefill: [4], decode: [3] }, [ARM.layers]: { prefill: [5], decode: [1] } }),
    "cpu-edits": row({ [ARM.speculating]: { decode: [3] }, [ARM.layers]: { decode: [2] } }),
  });
  expect(table).toContain("hold half | 0.80x (one round) | 3.00x (one round) |");
  expect(table).toContain("with speculation | not measured | 1.50x (one round) |");
});

test("a time is better when it is lower", () => {
  const call = row({ [ARM.remote]: { p50: [1.3], p99: [3] }, [ARM.echo]: { p50: [1.1], p99: [2] } });
  const table = summaryTable({ "wide-start": START, "cpu-call": call });
  expect(table).toContain("| 3.50x (one round) |");
  expect(table).toContain("| 0.200 more (0.200 to 0.200) |");
  expect(table).toContain("| 1.000 more (1.000 to 1.000) |");
});

test("rows from another machine replace their own, and the other rows and the text stay", async () => {
  const docs = files();
  const other = files().results;
  await record(docs, { "cpu-auto": pooled([1, 2, 4]), "wide-start": START });
  await writeRows(other, { "cpu-auto": pooled([30, 60, 120]) });
  await record(docs, readRows(other));
  expect(readRows(docs.results)).toEqual({ "cpu-auto": pooled([30, 60, 120]), "wide-start": START });
  const text = readFileSync(docs.page, "utf8");
  expect(text).toMatch(/^Before\n<!-- results: begin -->\n\n\| Row .*3\.00x.*3\.50x.*<!-- results: end -->\nAfter\n$/s);
  expect(text).toContain("| Titan, auto | 120 (120 to 120) | 60 (30 to 120) |");
  expect(readFileSync(docs.readme, "utf8")).toMatch(/^Before\n.*\| Set-up .*1\.20x.*3\.00x.*\nAfter\n$/s);
  await record(docs, {});
  expect(readFileSync(docs.page, "utf8")).toBe(text);
});

test("a conversation comes first in the README, and its turns are on the page", async () => {
  const talk = (seconds, wait, computed) => ({
    "whole time": [seconds],
    "with a restart": [seconds + wait],
    "after the restart": [wait],
    waits: [[5, 0.2]],
    computed: [[900, 30]],
    restartedWaits: [[5, wait]],
    restartedComputed: [[900, computed]],
  });
  const docs = files();
  await record(docs, { "gpu-agent": row({ [ARM.serve]: talk(40, 0.5, 35), [ARM.server]: talk(30, 6, 930) }) });
  const readme = readFileSync(docs.readme, "utf8");
  expect(readme).toMatch(/begin -->\n\n\| An agent's conversation.*\| 40 s \| 30 s \| 0\.75x.*\| 12\.00x.*\| Set-up/s);
  expect(readFileSync(docs.page, "utf8")).toContain("| 2 | 0.2 (30) | 0.5 (35) | 0.2 (30) | 6 (930) |");
});

test("both READMEs show what the stored results say", async () => {
  const docs = files();
  const kept = { page: "benchmarks/README.md", readme: "README.md", results: "benchmarks/comparison.json" };
  for (const [key, path] of Object.entries(kept)) copyFileSync(join(packageRoot, path), docs[key]);
  await record(docs, {});
  for (const key of ["page", "readme"])
    expect(readFileSync(join(packageRoot, kept[key]), "utf8")).toBe(readFileSync(docs[key], "utf8"));
});

test("a page without markers and results of another version are refused", async () => {
  const docs = files("No markers\n");
  await expect(record(docs, {})).rejects.toThrow("lacks the lines");
  writeFileSync(docs.results, '{"version":2,"rows":{}}');
  expect(() => readRows(docs.results)).toThrow("has version 2");
});
