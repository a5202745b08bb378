import type { GateRecord } from "../bench/results/records.js";
import { type Markup, markup } from "../common/markup.js";
import type { SuiteOutcome } from "./run-suite.js";

/** JUnit has no third verdict, so an inconclusive gate is skipped, or under `strict` failed. */
export function formatJunit(gates: readonly GateRecord[], skipped: SuiteOutcome["skipped"], strict: boolean): string {
  const failed = ({ verdict }: GateRecord): boolean => verdict === "fail" || (strict && verdict === "inconclusive");
  const open = (gate: GateRecord): boolean => gate.verdict === "inconclusive" && !failed(gate);
  const testCase = (name: string, body: Markup): Markup =>
    markup`    <testcase classname="titan.gate" name="${name}">${body}</testcase>\n`;
  const judged = gates.map((gate) => {
    const details = gate.findings.map(({ verdict, text }) => `${verdict}: ${text}\n`);
    const outcome = failed(gate)
      ? markup`<failure message="${gate.summary}">${details}</failure>`
      : markup`${open(gate) && markup`<skipped message="inconclusive: ${gate.summary}"/>`}<system-out>${details}</system-out>`;
    return testCase(gate.name, outcome);
  });
  const left = skipped.map(({ name, reason }) => testCase(name, markup`<skipped message="${reason}"/>`));
  const counts = markup`tests="${gates.length + skipped.length}" failures="${gates.filter(failed).length}" errors="0"`;
  return markup`<?xml version="1.0" encoding="UTF-8"?>
<testsuites ${counts}>
  <testsuite name="titan gate" ${counts} skipped="${gates.filter(open).length + skipped.length}">
${judged}${left}  </testsuite>
</testsuites>
`.source;
}
