import { randomBytes } from "node:crypto";
import { sum } from "../../core/statistics.js";
import { hashOf } from "../../models/hashes/model-identity.js";
import type { BenchModel, PlannedLaunch } from "./plan.js";
import type { ResultsFile } from "./results/file.js";
import { commandProvenance } from "./results/provenance.js";
import { type Provenance, RESULTS_VERSION, type ResultRecord, recordsOf, type Session } from "./results/records.js";

export interface Labels {
  tag: string | undefined;
  seed: number;
}

type Stamp = Pick<ResultRecord, "version" | "time" | "session" | "provenance">;
type Unstamped<Record> = Record extends unknown ? Omit<Record, keyof Stamp> : never;

/** Names a command's work, whenever and however often it runs. */
export function planId(launches: readonly PlannedLaunch[], labels: Labels): string {
  return hashOf([labels, launches.flatMap(({ runs }) => runs.map(({ key }) => key))]);
}

/** Gives records their provenance, keeps them, and writes each to the results file as it comes. */
export class Recorder {
  /** This session's, those from before an interruption included. */
  readonly records: ResultRecord[];
  readonly seed: number;
  readonly #file: ResultsFile | undefined;
  readonly #session: Session;
  readonly #provenance: Omit<Provenance, "model" | "model_hash">;

  /** With `resume`, it goes on with the file's latest session of the same plan, unless that one is complete. */
  constructor(file: ResultsFile | undefined, launches: readonly PlannedLaunch[], labels: Labels, resume: boolean) {
    const plan = planId(launches, labels);
    const runs = sum(launches.map((launch) => launch.runs.length));
    const latest = resume ? file?.earlier.findLast(({ session }) => session.plan === plan)?.session : undefined;
    this.records = file?.earlier.filter(({ session }) => session.id === latest?.id) ?? [];
    const resumed = this.finishedKeys().size < runs ? latest : undefined;
    if (!resumed) this.records = [];
    this.seed = labels.seed;
    this.#file = file;
    this.#session = resumed ?? { id: randomBytes(8).toString("hex"), plan, runs };
    this.#provenance = commandProvenance(labels.tag, labels.seed);
    file?.append([]);
  }

  finishedKeys(): Set<string> {
    return new Set(recordsOf(this.records, "run").map(({ key }) => key));
  }

  add(model: BenchModel | undefined, ...records: Unstamped<ResultRecord>[]): void {
    const stamped = records.map((record) => ({
      version: RESULTS_VERSION,
      time: new Date().toISOString(),
      ...record,
      session: this.#session,
      provenance: { ...this.#provenance, model: model?.layout.name ?? null, model_hash: model?.hash ?? null },
    }));
    this.#file?.append(stamped);
    this.records.push(...stamped);
  }
}
