import type { WorkerConfig } from "../coordinator/cluster/config.js";
import { connectWorker, type WorkerHandle } from "../coordinator/cluster/connect.js";
import { checkDistinct } from "../coordinator/cluster/handshake.js";
import { type TitanError, toTitanError } from "../core/errors.js";
import { ENGINE_BUILD } from "../native/locations.js";
import type { Hello, WorkerStatistics } from "../proto/services.js";
import { checkCompatible, PROTOCOL } from "../proto/version.js";
import { forEach } from "./hosts.js";

export interface WorkerStatus {
  name: string;
  state: "ready" | "busy" | "draining" | "drained" | "incompatible" | "unreachable";
  address?: string;
  hello?: Hello;
  statistics?: WorkerStatistics;
  error?: TitanError | undefined;
}

export const activeHolds = (statistics: WorkerStatistics): WorkerStatistics["holds"] =>
  statistics.holds.filter((hold) => hold.active);

async function inspect(handle: WorkerHandle): Promise<WorkerStatus> {
  const { name, address, hello } = handle;
  try {
    checkCompatible(name, hello, { protocol: PROTOCOL, engineBuild: ENGINE_BUILD });
  } catch (error) {
    return { name, address, hello, state: "incompatible", error: toTitanError(error) };
  }
  const statistics = await handle.statistics();
  const [held, free] = statistics.draining ? (["draining", "drained"] as const) : (["busy", "ready"] as const);
  return { name, address, hello, statistics, state: activeHolds(statistics).length > 0 ? held : free };
}

/** One entry for each worker of the cluster file, asked over gRPC. Throws if two of them have one node id. */
export async function workerStatuses(workers: WorkerConfig[]): Promise<WorkerStatus[]> {
  const outcomes = await forEach(workers, async (worker) => inspect(await connectWorker(worker)));
  const statuses = outcomes.map(
    ({ name, value, error }): WorkerStatus => value ?? { name, state: "unreachable", error },
  );
  checkDistinct(statuses.flatMap(({ name, hello, error }) => (hello && !error ? [{ name, hello }] : [])));
  return statuses;
}
