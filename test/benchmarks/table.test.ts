import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { ARM } from "../../benchmarks/compare/rows.js";
import { readRows, record, summaryTable, writeRows } from "../../benchmarks/compare/table.js";
import { scratchDir } from "../support/scratch.js";

const unpadded = (text) => text.replace(/ +/g, " ");
const row = (arms) => ({ hardware: "A machine", setup: "A set-up.", placement: "stages", arms });
const pooled = (decode) =>
  row({
    [ARM.auto]: { prefill: [120, 120, 120], decode },
    [ARM.alone]: { prefill: [100, 100, 100], decode: [1, 1, 90] },
    [ARM.layers]: { prefill: [50, 50, 50], decode: [10, 20, 40] },
  });
const START = row({ [ARM.auto]: { "first token": [2] }, [ARM.layers]: { "first token": [7] } });

function files(page = "Before\n<!-- results: begin -->\nold\n<!-- results: end -->\nAfter\n") {
  const folder = scratchDir();
  writeFileSync(join(folder, "page.md"), page);
  return ["page.md", "results.json", "other.json"].map((name) => join(folder, name));
}

test("each figure is judged round by round against the arm that is best at it", () => {
  const table = unpadded(summaryTable({ "cpu-auto": pooled([20, 22, 20]) }));
  expect(table).toContain("| decode, tok/s | 20 | 20: RPC by layers | 1.10x (0.50 to 2.00) | 1x | yes |");
  expect(table).toContain("| 120 | 100: llama.cpp on one node | 1.20x (1.20 to 1.20) | 1.3x | **no** |");
  expect(table).toContain("| `gpu-auto` | not run |");
});

test("a time is better when it is lower", () => {
  const call = row({ [ARM.remote]: { p50: [1.3], p99: [3] }, [ARM.echo]: { p50: [1.1], p99: [2] } });
  const table = unpadded(summaryTable({ "wide-start": START, "cpu-call": call }));
  expect(table).toContain("| 3.50x (3.50 to 3.50) | 3x | yes |");
  expect(table).toContain("| 0.200 more (0.200 to 0.200) | 0.15 more | **no** |");
  expect(table).toContain("| 1.000 more (1.000 to 1.000) | none | |");
});

test("rows from another machine replace their own, and the other rows and the text stay", async () => {
  const [page, results, other] = files();
  await record(page, results, { "cpu-auto": pooled([1, 2, 4]), "wide-start": START });
  await writeRows(other, { "cpu-auto": pooled([30, 60, 120]) });
  await record(page, results, readRows(other));
  expect(readRows(results)).toEqual({ "cpu-auto": pooled([30, 60, 120]), "wide-start": START });
  const text = readFileSync(page, "utf8");
  expect(text).toMatch(/^Before\n<!-- results: begin -->\n\n\| Row .*3\.00x.*3\.50x.*<!-- results: end -->\nAfter\n$/s);
  expect(unpadded(text)).toContain("| Titan, auto | 120 (120 to 120) | 60 (30 to 120) |");
  await record(page, results, {});
  expect(readFileSync(page, "utf8")).toBe(text);
});

test("a page without markers and results of another version are refused", async () => {
  const [page, results] = files("No markers\n");
  await expect(record(page, results, {})).rejects.toThrow("lacks the lines");
  writeFileSync(results, '{"version":2,"rows":{}}');
  expect(() => readRows(results)).toThrow("has version 2");
});
