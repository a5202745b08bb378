import { once } from "node:events";
import type { WorkerHandle } from "../../../coordinator/cluster/connect.js";
import type { SyncOptions } from "../../../coordinator/cluster/sync.js";
import { syncModel } from "../../../coordinator/cluster/sync-model.js";
import { TitanError } from "../../../core/errors.js";
import { shippedNames } from "../../../models/hashes/pieces.js";
import type { ModelLayout } from "../../../models/layout.js";
import { fromStatus } from "../../../proto/calls.js";
import { hostOf, isLoopback, joinHostPort } from "../../../proto/host-port.js";
import type { KeyFile } from "../../../proto/key-files.js";
import { BenchService } from "../../../proto/services.js";
import type { Arm } from "../arm.js";
import { parseJson } from "../results/file.js";
import type { Launch, LaunchEvent, LaunchWorker } from "./launch.js";
import { runLaunchProcess } from "./process.js";

/** Makes a new authority, and with it keys for one leader and its workers. */
export type MakeLaunchKeys = () => Promise<{ leader: KeyFile; worker: KeyFile }>;

export interface Leading {
  layout: ModelLayout;
  arm: Pick<Arm, "leader" | "workers">;
  makeKeys: MakeLaunchKeys;
  onEvent(event: LaunchEvent): void;
  signal: AbortSignal;
}

/** Refuses a leader that lacks the model. A local worker gets it, since nothing crosses the network. */
export async function checkLeader(leader: WorkerHandle, layout: ModelLayout, options: SyncOptions): Promise<void> {
  if (!leader.local && (await syncModel(leader, layout, { ...options, dryRun: true })).sentBytes > 0) {
    const message = `${leader.name} cannot lead a benchmark: it does not hold all of ${layout.name}`;
    throw new TitanError("not_found", message, { hint: `Run \`titan deploy MODEL --full --nodes ${leader.name}\`.` });
  }
  await syncModel(leader, layout, options);
}

export function launchWorker({ name, address, config, local }: WorkerHandle): LaunchWorker {
  return { name, address, config, local: local !== undefined };
}

/** Has the worker serve `leader` under the launch's keys until `until` aborts. */
async function borrow(
  worker: WorkerHandle,
  leader: WorkerHandle,
  keys: KeyFile,
  until: AbortSignal,
): Promise<LaunchWorker> {
  const client = worker.client(BenchService);
  const call = client.lend(keys).on("error", () => {});
  until.addEventListener("abort", () => {
    call.cancel();
    client.close();
  });
  const [{ port }] = await once(call, "data").catch((error: unknown) => {
    throw fromStatus(error, worker.name);
  });
  const elsewhere = isLoopback(worker.address) && !isLoopback(leader.address);
  const host = (elsewhere && worker.hello.addresses[0]) || hostOf(worker.address);
  return { ...launchWorker(worker), address: joinHostPort(host, port) };
}

async function leadOnWorker(
  leader: WorkerHandle,
  launch: Omit<Launch, "workers">,
  leading: Leading,
  onLine: (line: string) => void,
): Promise<void> {
  const { layout, arm, makeKeys, signal } = leading;
  const finished = new AbortController();
  const until = AbortSignal.any([signal, finished.signal]);
  try {
    const keys = arm.workers.length > 0 ? await makeKeys() : undefined;
    signal.throwIfAborted();
    const workers = keys
      ? await Promise.all(arm.workers.map((worker) => borrow(worker, leader, keys.worker, until)))
      : [];
    await leader.withClient(BenchService, async (client) => {
      signal.throwIfAborted();
      const [modelFile = ""] = shippedNames(layout);
      const call = client.lead({ modelFile, job: JSON.stringify({ ...launch, workers, keys: keys?.leader }) });
      until.addEventListener("abort", () => call.on("error", () => {}).cancel());
      for await (const { event } of call) onLine(event);
    });
  } catch (error) {
    throw signal.aborted ? signal.reason : fromStatus(error, leader.name);
  } finally {
    finished.abort();
  }
}

/** Runs a launch on its leader, and throws what made it fail. */
export async function leadLaunch(launch: Omit<Launch, "workers">, leading: Leading): Promise<void> {
  const { layout, arm, onEvent } = leading;
  const failed = new AbortController();
  const signal = AbortSignal.any([leading.signal, failed.signal]);
  let reported: LaunchEvent["error"];
  const onLine = (line: string): void => {
    const event = (parseJson(line) ?? {}) as LaunchEvent;
    reported ??= event.error;
    try {
      onEvent(event);
    } catch (error) {
      failed.abort(error);
    }
  };
  if (arm.leader) await leadOnWorker(arm.leader, launch, { ...leading, signal }, onLine);
  else {
    const json = JSON.stringify({ ...launch, workers: arm.workers.map(launchWorker) });
    await runLaunchProcess({ modelPath: layout.files[0]?.path ?? "", json }, onLine, signal);
  }
  if (reported) throw new TitanError(reported.code, reported.message, { hint: reported.hint });
}
