import { availableParallelism, cpus } from "node:os";
import type { ClusterConfig } from "../../coordinator/cluster/config.js";
import { GiB } from "../../core/units.js";
import { hashOf } from "../../models/hashes/model-identity.js";
import { addon } from "../../native/addon.js";
import { systemMemory } from "../../native/memory.js";

export interface Hardware {
  description: string;
  hash: string;
}

/** This machine, and the workers that the cluster file lists. It reaches none of them. */
export function describeHardware(config: ClusterConfig | undefined): Hardware {
  const device = addon().describeDevice(config?.coordinator.backend ?? "auto");
  const workers = (config?.workers ?? []).map(({ name, host, memory }) => ({ name, host, memory }));
  const description = [
    `${availableParallelism()} cores of ${cpus()[0]?.model.trim() || process.arch}`,
    ...(device.backend === "cpu" ? [] : [`${device.description} (${device.backend})`]),
    `${Math.round(systemMemory().totalBytes / GiB)} GiB`,
    process.platform,
    ...workers.map(({ name }) => `worker ${name}`),
  ].join(", ");
  return { description, hash: hashOf([description, workers, config?.coordinator.memory]) };
}
