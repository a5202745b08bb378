import type { Lab } from "../bench/lab.js";
import { unmeasured } from "../bench/micro.js";
import type { BenchModel } from "../bench/plan.js";
import type { Recorder } from "../bench/recorder.js";
import { recordsOf } from "../bench/results/records.js";
import { selectPrompts } from "../common/workload.js";
import type { Gate, Limits } from "./gate-file.js";
import type { Judged } from "./judge.js";
import { linkGate } from "./link-gate.js";
import { cacheGate, memoryGate, metricGate, prefetchGate, type Runs, scalingGate } from "./measured-gates.js";
import { exactVariants, failoverGate, fastGate, judgeGreedy, judgeNumerical, runExact } from "./output-gates.js";
import { MAX_COMPARED, type Suite } from "./suite.js";
import type { Subject } from "./suite-arms.js";
import { baselineRuns } from "./timed-arms.js";
import { type Trial, Trials } from "./trials.js";

/** Judges gates one at a time. What several of them need is measured once. */
export class Judging {
  #trials: Promise<Trials> | undefined;
  readonly #exact = new Map<Limits<"numerical">, Promise<Trial[]>>();
  readonly #lab: Lab;
  readonly #suite: Suite;
  readonly #subject: Subject;
  readonly #recorder: Recorder;
  readonly #model: BenchModel;

  constructor(lab: Lab, suite: Suite, subject: Subject, recorder: Recorder, model: BenchModel) {
    this.#lab = lab;
    this.#suite = suite;
    this.#subject = subject;
    this.#recorder = recorder;
    this.#model = model;
  }

  #reference(): Promise<Trials> {
    const { workload, prompts, length } = this.#suite;
    const split = workload.prompts.some((prompt) => prompt.split === "heldout") ? "heldout" : "all";
    this.#trials ??= Trials.start(this.#subject, {
      ...this.#lab.options,
      prompts: selectPrompts(workload, { split, limit: prompts.compared }),
      length: Math.min(length, MAX_COMPARED.tokens),
    });
    return this.#trials;
  }

  async #exactTrials(limits: Limits<"numerical">): Promise<Trial[]> {
    const trials = await this.#reference();
    if (!this.#exact.has(limits))
      this.#exact.set(limits, runExact(trials, exactVariants(this.#subject, limits), limits));
    return this.#exact.get(limits) as Promise<Trial[]>;
  }

  async judge(gate: Gate): Promise<Judged> {
    const [suite, subject, all] = [this.#suite, this.#subject, recordsOf(this.#recorder.records, "run")];
    const runs: Runs = {
      now: (arm) => all.filter((run) => run.arm === arm),
      baseline: (arm) => baselineRuns(suite, arm),
    };
    switch (gate.check) {
      case "numerical":
        return judgeNumerical(await this.#exactTrials(gate), gate, (await this.#reference()).referenceName);
      case "greedy": {
        const limits = suite.gates.find((other) => other.check === "numerical") ?? {};
        return judgeGreedy(await this.#exactTrials(limits), (await this.#reference()).referenceName);
      }
      case "fast":
        return fastGate(await this.#reference(), subject, gate);
      case "failover":
        return failoverGate(await this.#reference(), subject);
      case "link":
        return linkGate(gate, subject, {
          baseline: recordsOf(suite.baseline, "micro"),
          signal: this.#lab.options.signal,
          onMeasured: (worker, { roundTripMs, linkBytesPerSec }) =>
            this.#recorder.add(this.#model, {
              ...unmeasured(worker),
              round_trip_ms: roundTripMs,
              link_bytes_per_sec: linkBytesPerSec,
            }),
        });
      case "memory":
        return memoryGate(gate, all);
      case "cache":
        return cacheGate(gate, runs);
      case "prefetch":
        return prefetchGate(gate, runs);
      case "scaling":
        return scalingGate(gate, runs);
      case "metric":
        return metricGate(gate, runs);
    }
  }
}
