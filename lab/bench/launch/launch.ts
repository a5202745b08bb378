import type { WorkerConfig } from "../../../coordinator/cluster/config.js";
import type { LoadOptions } from "../../../coordinator/inference/options.js";
import { makePrompt } from "../../../coordinator/inference/prompt.js";
import type { ErrorCode } from "../../../core/errors.js";
import type { Vocabulary } from "../../../native/engine.js";
import type { KeyFile } from "../../../proto/key-files.js";
import type { WorkloadPrompt } from "../../common/workload.js";
import type { Measurement } from "../results/records.js";

export const LAUNCH_VERSION = 1;
/** What a chat template adds to a turn, with room to spare. */
const TURN_TOKENS = 32;

/** One thing to time: a prompt for each concurrent request. */
export interface Case {
  prompts: WorkloadPrompt[];
  length: number;
}

export interface LaunchWorker {
  name: string;
  address: string;
  config: WorkerConfig | undefined;
  /** Whether `--local-workers` started it, which bears on the placement. */
  local: boolean;
}

/** One load of a model and the cases to time on it. It travels as JSON to the node that leads it. */
export interface Launch {
  version: number;
  leader: string;
  workers: LaunchWorker[];
  /** For a leader without the coordinator's keys: keys that only these workers accept, and only during this launch. */
  keys?: KeyFile | undefined;
  options: LoadOptions;
  seed: number;
  warmups: Case[];
  cases: Case[];
}

/** A case gives a measurement for each of its turns. */
export type OnMeasured = (caseIndex: number, turns: Measurement[]) => void;

export interface LaunchEvent {
  measured?: Parameters<OnMeasured>;
  /** What the launch is doing before its first case. */
  status?: string;
  warning?: { msg: string };
  error?: { code: ErrorCode; message: string; hint: string | undefined };
}

/** The longest prompt of a case, and the context that its longest request fills. */
export async function sizeOf(
  vocabulary: Vocabulary,
  { prompts, length }: Case,
): Promise<{ prompt: number; context: number }> {
  const size = { prompt: 0, context: 0 };
  for (const { input, followUps } of prompts) {
    const { tokens } = await makePrompt(vocabulary, input);
    let context = tokens.length + length;
    for (const turn of followUps) {
      if (typeof turn === "string") context += (await vocabulary.tokenize(turn)).length + TURN_TOKENS + length;
    }
    size.prompt = Math.max(size.prompt, tokens.length);
    size.context = Math.max(size.context, context);
  }
  return size;
}
