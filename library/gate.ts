import { lossMarks } from "../coordinator/inference/options.js";
import { writeFileAtomic } from "../core/atomic-file.js";
import { TitanError } from "../core/errors.js";
import { DEFAULT_SEED } from "../lab/bench/bench.js";
import { RESULTS_VERSION, recordsOf } from "../lab/bench/results/records.js";
import { summarise } from "../lab/bench/results/summary.js";
import { type GateFile, loadGateFile } from "../lab/gates/gate-file.js";
import { worst } from "../lab/gates/judge.js";
import { formatJunit } from "../lab/gates/junit.js";
import { runSuite } from "../lab/gates/run-suite.js";
import { describeSuite } from "../lab/gates/suite.js";
import { checkOutputs } from "./check-outputs.js";
import { ENGINE_SETTINGS, type LabChoices, overruled, withLab } from "./lab.js";
import type { GateReport } from "./types.js";

export async function gateModel(model: string, options: LabChoices): Promise<GateReport> {
  const { file: path } = options;
  if (options.stock) {
    throw new TitanError("invalid_input", "the gates compare Titan with --stock, so they cannot take that flag", {
      hint: "Leave it out.",
    });
  }
  const file = await overruled(
    path === undefined ? ({} as GateFile) : await loadGateFile(path, ENGINE_SETTINGS),
    options,
  );
  const { baseline = file.baseline, maxTokens: length = file.length, strict = false } = options;
  const suite = await describeSuite({ ...file, baseline, length }, options.only);
  await checkOutputs([options.output, options.junit], [model, path, options.workload, baseline]);
  const labels = { tag: options.tag, seed: file.seed ?? DEFAULT_SEED };
  const { records, skipped } = await withLab(model, options, (lab) => runSuite(lab, suite, labels, options.output));

  const gates = recordsOf(records, "gate");
  if (options.junit) await writeFileAtomic(options.junit, formatJunit(gates, skipped, strict));
  return {
    version: RESULTS_VERSION,
    verdict: worst(gates.map(({ verdict }) => verdict)),
    ...lossMarks(options),
    gates: gates.map(({ name, verdict, summary, findings }) => ({ name, verdict, summary, findings })),
    skipped,
    arms: summarise(recordsOf(records, "run")),
    provenance: gates[0]?.provenance,
  };
}
