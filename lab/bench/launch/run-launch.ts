import { handshake } from "../../../coordinator/cluster/handshake.js";
import { LocalWorker } from "../../../coordinator/cluster/local-workers.js";
import { type Locate, WorkerHandle } from "../../../coordinator/cluster/worker-handle.js";
import { loadModel } from "../../../coordinator/inference/load.js";
import type { LoadOptions } from "../../../coordinator/inference/options.js";
import { DEFAULT_CONTEXT_TOKENS } from "../../../coordinator/placement/kv-cache.js";
import { formatBytes } from "../../../core/units.js";
import type { ModelLayout } from "../../../models/layout.js";
import type { Probe } from "../../../native/engine.js";
import { answerAll } from "./answer.js";
import { type Case, type Launch, type LaunchEvent, type LaunchWorker, sizeOf } from "./launch.js";
import { Observer } from "./observe.js";
import { askingOf, playTurns } from "./timing.js";

/** The workers may be busy ending the launch before this one. */
const HANDSHAKE_TIMEOUT_MS = 20_000;

/** A handle that dials one address and searches no further. */
export async function reachAt({ name, address, config, local }: LaunchWorker): Promise<WorkerHandle> {
  const locate: Locate = async (limits) => ({ address, hello: await handshake(name, address, limits) });
  // The planner only asks whether a worker is local. Its process belongs to the command.
  const source = { name, locate, ...(config && { config }), ...(local && { local: new LocalWorker(0) }) };
  return new WorkerHandle(source, await locate({ timeoutMs: HANDSHAKE_TIMEOUT_MS }));
}

/** Loads the model, warms it up and times each case. */
export async function runLaunch(
  layout: ModelLayout,
  launch: Launch,
  emit: (event: LaunchEvent) => void,
): Promise<void> {
  const { options, cases, warmups, seed } = launch;
  const workers = await Promise.all(launch.workers.map(reachAt));
  const earlierPeaks = await Observer.peaksOf(workers);
  const sequences = cases[0]?.prompts.length ?? 1;
  const sizeContext = async (probe: Probe): Promise<LoadOptions> => {
    const sizes = await Promise.all([...cases, ...warmups].map((one) => sizeOf(probe, one)));
    const usual = Math.min(DEFAULT_CONTEXT_TOKENS, layout.contextLength);
    const ctx = options.ctx ?? Math.max(usual, ...sizes.map(({ context }) => sequences * context));
    return { ctx, sequences, promptTokens: Math.max(...sizes.slice(0, cases.length).map(({ prompt }) => prompt)) };
  };
  const model = await loadModel(
    layout,
    {
      ...options,
      remember: false,
      connected: { workers, absent: [], close: async () => {} },
      onProgress: ({ label, doneBytes, totalBytes }) =>
        emit({ status: `${label}: ${formatBytes(doneBytes)} of ${formatBytes(totalBytes)}` }),
    },
    sizeContext,
  );
  try {
    const observer = new Observer(model, launch.leader, earlierPeaks);
    const play = (one: Case, observe: boolean) =>
      playTurns(one, async (inputs, turn) => {
        observer.startRun();
        const { answers, total, decode } = await answerAll(model, inputs, askingOf(one, turn, seed));
        return { answers, seen: observe ? await observer.describe(total, decode) : {} };
      });
    if (!options.cold) await model.settle();
    for (const warmup of warmups) await play(warmup, false);
    for (const [at, one] of cases.entries()) emit({ measured: [at, await play(one, true)] });
  } finally {
    await model.close();
  }
}
