import { lossMarks } from "../../coordinator/inference/options.js";
import { type TitanError, toTitanError } from "../../core/errors.js";
import { log } from "../../core/log.js";
import { Endpoint, timeEndpoint } from "./jobs/endpoint.js";
import { JOB_VERSION, type JobEvent, type OnMeasured } from "./jobs/job.js";
import { leadJob, type MakeJobKeys } from "./jobs/lead.js";
import { leaderName, type PlannedJob } from "./plan.js";
import type { Recorder } from "./recorder.js";
import { runSideBySide } from "./schedule.js";

export interface RunProgress {
  done: number;
  total: number;
  /** What has just happened. */
  text: string;
  /** Whether the text is a result, which is worth keeping on the screen. */
  lasting: boolean;
}

export interface Running {
  recorder: Recorder;
  makeKeys: MakeJobKeys;
  onRun(progress: RunProgress): void;
  signal: AbortSignal;
}

/** Runs what the recorder does not have yet. An arm that fails is recorded and dropped; returns those, by label. */
export async function runJobs(jobs: readonly PlannedJob[], running: Running): Promise<Map<string, TitanError>> {
  const { recorder, makeKeys, onRun, signal } = running;
  const finished = recorder.finishedKeys();
  const total = jobs.reduce((count, { runs }) => count + runs.length, 0);
  const report = (text: string, lasting = false): void => onRun({ done: finished.size, total, text, lasting });
  const failures = new Map<string, TitanError>();
  const warned = new Set<string>();
  const alongside = new Map<PlannedJob, Set<string>>();
  let unwritten: unknown;

  const record =
    (job: PlannedJob): OnMeasured =>
    (at, turns) => {
      const {
        key,
        arm,
        case: { prompts, length },
      } = job.runs[at] as PlannedJob["runs"][number];
      const { id = "", family = "", split = "" } = prompts[0] ?? {};
      const run = {
        kind: "run",
        key,
        arm: arm.label,
        settings: arm.settings,
        options: JSON.parse(JSON.stringify(arm.options)) as Record<string, unknown>,
        ...lossMarks(arm.options),
        leader: leaderName(arm),
        alongside: [...(alongside.get(job) ?? [])] as string[],
        repeat: job.repeat,
        start: arm.options.cold ? "cold" : "warm",
        concurrency: arm.concurrency,
        family,
        split,
        prompt_id: id,
        length,
      } as const;
      try {
        recorder.add(job.model, ...turns.map((turn) => ({ ...run, ...turn })));
      } catch (error) {
        unwritten = error;
        throw error;
      }
      finished.add(key);
      const { gen_tps, lost_workers = [] } = turns.at(-1) ?? {};
      const mark = lost_workers.length > 0 ? `, lost ${lost_workers.join(", ")}` : "";
      report(`${arm.label}, ${id}: ${gen_tps?.toFixed(1) ?? "no"} tok/s${mark}`, true);
    };

  const execute = (job: PlannedJob): Promise<void> => {
    const { arm, model, warmups, runs } = job;
    const work = { seed: recorder.seed, warmups, cases: runs.map((run) => run.case) };
    if (!model)
      return timeEndpoint(new Endpoint(arm.settings.url ?? "", arm.settings.url_model, signal), work, record(job));
    const onEvent = ({ measured, status, warning }: JobEvent): void => {
      if (measured) record(job)(...measured);
      if (status) report(`${arm.label}: ${status}`);
      if (warning && warned.size < warned.add(warning.msg).size) log.warn(`${arm.label}: ${warning.msg}`);
    };
    const leading = { layout: model.layout, arm, makeKeys, onEvent, signal };
    return leadJob({ version: JOB_VERSION, leader: leaderName(arm), options: arm.options, ...work }, leading);
  };

  const left = jobs.map((job) => ({ ...job, runs: job.runs.filter(({ key }) => !finished.has(key)) }));
  await runSideBySide(
    left.filter(({ runs }) => runs.length > 0),
    async (job) => {
      if (job.runs.some(({ arm }) => failures.has(arm.label))) return;
      for (const others of alongside.values()) others.add(leaderName(job.arm));
      alongside.set(job, new Set([...alongside.keys()].map(({ arm }) => leaderName(arm))));
      report(`${job.arm.label}: loading for repeat ${job.repeat}`);
      try {
        await execute(job);
      } catch (thrown) {
        signal.throwIfAborted();
        if (unwritten) throw unwritten;
        const error = toTitanError(thrown);
        for (const label of new Set(job.runs.map(({ arm }) => arm.label))) {
          failures.set(label, error);
          recorder.add(job.model, { kind: "failure", arm: label, message: error.message });
          report(`${label} failed: ${error.message}`, true);
        }
      } finally {
        alongside.delete(job);
      }
    },
  );
  return failures;
}
