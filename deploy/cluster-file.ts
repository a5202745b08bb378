import { existsSync } from "node:fs";
import { readFile, realpath, stat } from "node:fs/promises";
import { DEFAULT_WORKER_PORT, findClusterFile, loadClusterConfig } from "../coordinator/cluster/config.js";
import { writeFileAtomic } from "../core/atomic-file.js";
import { titanHome } from "../core/paths.js";
import { decodeText } from "../core/text-file.js";
import { addWorkers, NEW_CLUSTER_FILE, type WorkerEntry } from "./cluster-text.js";

export interface ClusterFileChange {
  path: string;
  created: boolean;
  added: WorkerEntry[];
  alreadyListed: WorkerEntry[];
  workerCount: number;
}

/** The file that the other commands read here, so that `up` sees what `init` wrote. */
export function clusterFileToWrite(file?: string): string {
  return findClusterFile(file) ?? titanHome("cluster.yaml");
}

const addressOf = ({ host, port = DEFAULT_WORKER_PORT }: WorkerEntry): string => `${host.toLowerCase()}:${port}`;

/** Makes the file, or adds to it the workers that it lacks. A file with a fault is left as it is. */
export async function addToClusterFile(path: string, entries: WorkerEntry[]): Promise<ClusterFileChange> {
  const created = !existsSync(path);
  const listed: WorkerEntry[] = created ? [] : ((await loadClusterConfig(path))?.workers ?? []);
  const added: WorkerEntry[] = [];
  const alreadyListed: WorkerEntry[] = [];
  for (const entry of entries) {
    const others = [...listed, ...added];
    const nameTaken = others.some(({ name }) => name?.toLowerCase() === entry.name?.toLowerCase());
    if (others.some((other) => addressOf(other) === addressOf(entry))) alreadyListed.push(entry);
    else added.push(nameTaken ? { ...entry, name: undefined } : entry);
  }
  if (created) {
    await writeFileAtomic(path, addWorkers(NEW_CLUSTER_FILE, path, added));
  } else if (added.length > 0) {
    const bytes = await readFile(path);
    const text = addWorkers(decodeText(bytes), path, added);
    const { mode } = await stat(path);
    await writeFileAtomic(await realpath(path), bytes.includes("\r") ? text.replaceAll("\n", "\r\n") : text, { mode });
  }
  return { path, created, added, alreadyListed, workerCount: listed.length + added.length };
}
