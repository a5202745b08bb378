import { lossMarks } from "../../coordinator/inference/options.js";
import { type TitanError, toTitanError } from "../../core/errors.js";
import { log } from "../../core/log.js";
import { sum } from "../../core/statistics.js";
import { Endpoint, timeEndpoint } from "./launch/endpoint.js";
import { LAUNCH_VERSION, type LaunchEvent, type OnMeasured } from "./launch/launch.js";
import { leadLaunch, type MakeLaunchKeys } from "./launch/lead.js";
import { leaderName, type PlannedLaunch } from "./plan.js";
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
  makeKeys: MakeLaunchKeys;
  onRun(progress: RunProgress): void;
  signal: AbortSignal;
}

/** Runs what the recorder does not have yet. An arm that fails is recorded and dropped; returns those, by label. */
export async function runLaunches(
  launches: readonly PlannedLaunch[],
  running: Running,
): Promise<Map<string, TitanError>> {
  const { recorder, makeKeys, onRun, signal } = running;
  const finished = recorder.finishedKeys();
  const total = sum(launches.map(({ runs }) => runs.length));
  const report = (text: string, lasting = false): void => onRun({ done: finished.size, total, text, lasting });
  const failures = new Map<string, TitanError>();
  const warned = new Set<string>();
  const alongside = new Map<PlannedLaunch, Set<string>>();
  let unwritten: unknown;

  const record =
    (launch: PlannedLaunch): OnMeasured =>
    (at, turns) => {
      const {
        key,
        arm,
        case: { prompts, length },
      } = launch.runs[at] as PlannedLaunch["runs"][number];
      const { id = "", family = "", split = "" } = prompts[0] ?? {};
      const run = {
        kind: "run",
        key,
        arm: arm.label,
        settings: arm.settings,
        options: JSON.parse(JSON.stringify(arm.options)) as Record<string, unknown>,
        ...lossMarks(arm.options),
        leader: leaderName(arm),
        alongside: [...(alongside.get(launch) ?? [])] as string[],
        repeat: launch.repeat,
        start: arm.options.cold ? "cold" : "warm",
        concurrency: arm.concurrency,
        family,
        split,
        prompt_id: id,
        length,
      } as const;
      try {
        recorder.add(launch.model, ...turns.map((turn) => ({ ...run, ...turn })));
      } catch (error) {
        unwritten = error;
        throw error;
      }
      finished.add(key);
      const { gen_tps, lost_workers = [] } = turns.at(-1) ?? {};
      const mark = lost_workers.length > 0 ? `, lost ${lost_workers.join(", ")}` : "";
      report(`${arm.label}, ${id}: ${gen_tps?.toFixed(1) ?? "no"} tok/s${mark}`, true);
    };

  const execute = (launch: PlannedLaunch): Promise<void> => {
    const { arm, model, warmups, runs } = launch;
    const work = { seed: recorder.seed, warmups, cases: runs.map((run) => run.case) };
    if (!model)
      return timeEndpoint(new Endpoint(arm.settings.url ?? "", arm.settings.url_model, signal), work, record(launch));
    const onEvent = ({ measured, status, warning }: LaunchEvent): void => {
      if (measured) record(launch)(...measured);
      if (status) report(`${arm.label}: ${status}`);
      if (warning && !warned.has(warning.msg)) {
        warned.add(warning.msg);
        log.warn(`${arm.label}: ${warning.msg}`);
      }
    };
    const leading = { layout: model.layout, arm, makeKeys, onEvent, signal };
    return leadLaunch({ version: LAUNCH_VERSION, leader: leaderName(arm), options: arm.options, ...work }, leading);
  };

  const left = launches.map((launch) => ({ ...launch, runs: launch.runs.filter(({ key }) => !finished.has(key)) }));
  await runSideBySide(
    left.filter(({ runs }) => runs.length > 0),
    async (launch) => {
      if (launch.runs.some(({ arm }) => failures.has(arm.label))) return;
      for (const others of alongside.values()) others.add(leaderName(launch.arm));
      alongside.set(launch, new Set([...alongside.keys()].map(({ arm }) => leaderName(arm))));
      report(`${launch.arm.label}: loading for repeat ${launch.repeat}`);
      try {
        await execute(launch);
      } catch (thrown) {
        signal.throwIfAborted();
        if (unwritten) throw unwritten;
        const error = toTitanError(thrown);
        for (const label of new Set(launch.runs.map(({ arm }) => arm.label))) {
          failures.set(label, error);
          recorder.add(launch.model, { kind: "failure", arm: label, message: error.message });
          report(`${label} failed: ${error.message}`, true);
        }
      } finally {
        alongside.delete(launch);
      }
    },
  );
  return failures;
}
