import { lastKnownHost } from "../coordinator/cluster/addresses.js";
import {
  type ClusterConfig,
  COORDINATOR_NAME,
  loadClusterConfig,
  selectWorkers,
  type WorkerConfig,
} from "../coordinator/cluster/config.js";
import { TitanError, toTitanError } from "../core/errors.js";
import { log } from "../core/log.js";
import { COORDINATOR_FOLDER, type Installation, withInstallation, workerFolder } from "./host/installation.js";
import type { SshTarget } from "./ssh/connect.js";
import type { Dialog } from "./ssh/dialog.js";

/** A node that is reached over ssh: a worker, or with no `worker` the machine that `coordinator.host` names. */
export interface Host {
  name: string;
  target: SshTarget;
  worker?: WorkerConfig;
}

export interface Selection {
  config: ClusterConfig;
  hosts: Host[];
}

export function coordinatorHost({ coordinator }: ClusterConfig): Host | undefined {
  const { host, user, sshPort } = coordinator;
  return host === undefined ? undefined : { name: COORDINATOR_NAME, target: { host, user, sshPort } };
}

/** The workers that `names` picks, or all. A machine that is only described, for planning, is none. */
export function realWorkers(config: ClusterConfig | undefined, names: readonly string[] = []): WorkerConfig[] {
  const workers = selectWorkers(config, names);
  const described = workers.find(({ hostless }) => hostless);
  if (!described || names.length === 0) return workers.filter(({ hostless }) => !hostless);
  throw new TitanError("invalid_input", `${described.name} is only described, and has no host`, {
    hint: "Add its host to the cluster file.",
  });
}

/** The nodes that `--nodes` names, or all of them. */
export function hostsOf(config: ClusterConfig, names: readonly string[] = []): Host[] {
  const coordinator = coordinatorHost(config);
  const others = names.filter((name) => !coordinator || name.toLowerCase() !== COORDINATOR_NAME);
  const all = names.length === 0;
  const workers = all || others.length > 0 ? realWorkers(config, others) : [];
  return [
    ...(coordinator && (all || others.length < names.length) ? [coordinator] : []),
    ...workers.map((worker) => ({ name: worker.name, target: worker, worker })),
  ];
}

/** For commands that have nothing to do without another machine. */
export async function selectHosts(file: string | undefined, names?: readonly string[]): Promise<Selection> {
  const config = await loadClusterConfig(file);
  const hosts = config ? hostsOf(config, names) : [];
  if (config && hosts.length > 0) return { config, hosts };
  throw new TitanError("not_found", config ? `${config.path} lists no workers` : "there is no cluster file", {
    hint: "Add machines with `titan init HOST...`, or name a cluster file with --cluster.",
  });
}

export async function onHost<T>(host: Host, dialog: Dialog, use: (there: Installation) => Promise<T>): Promise<T> {
  const { worker, target } = host;
  if (!worker) return withInstallation(target, COORDINATOR_FOLDER, dialog, use);
  const lastSeenAt = await lastKnownHost(worker);
  return withInstallation({ ...target, lastSeenAt }, workerFolder(worker.port), dialog, use);
}

export type Outcome<T> =
  { name: string; value: T; error?: undefined } | { name: string; value?: undefined; error: TitanError };

/** Works on all at once. One's failure stops no other, though Ctrl-C at a question ends the command. */
export async function forEach<Item extends { name: string }, T>(
  items: readonly Item[],
  work: (item: Item) => Promise<T>,
): Promise<Outcome<T>[]> {
  const attempt = async (item: Item): Promise<Outcome<T>> => {
    try {
      return { name: item.name, value: await work(item) };
    } catch (thrown) {
      const error = toTitanError(thrown);
      if (error.code === "cancelled") throw error;
      log.debug({ err: error.cause ?? error }, `${item.name} failed`);
      return { name: item.name, error };
    }
  };
  return Promise.all(items.map(attempt));
}
