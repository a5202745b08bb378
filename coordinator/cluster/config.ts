import { existsSync, readFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { TitanError } from "../../core/errors.js";
import { nearest, sameName } from "../../core/nearest.js";
import { expandHome, packageRoot, titanHome } from "../../core/paths.js";
import { loadYamlFile, parseYaml } from "../../core/yaml-file.js";
import { type CoordinatorConfig, clusterSchema, type WorkerConfig } from "./config-schema.js";

export * from "./config-schema.js";

export interface ClusterConfig {
  /** The absolute path of the file. */
  path: string;
  coordinator: CoordinatorConfig;
  workers: WorkerConfig[];
}

const FORMAT = { what: "cluster file", version: 1, schema: clusterSchema };

/** The example in a checkout. Until someone fills it in, it hides no other file, and `init` leaves it alone. */
function isBlankExample(path: string): boolean {
  if (path !== join(packageRoot, "cluster.yaml")) return false;
  return readFileSync(path, "utf8").replace(/#.*|\s/g, "") === "version:1coordinator:memory:autoworkers:";
}

/** `file` if given, else ./cluster.yaml, else TITAN_HOME/cluster.yaml, else none. */
export function findClusterFile(file?: string): string | undefined {
  if (file !== undefined) return resolve(expandHome(file));
  return [resolve("cluster.yaml"), titanHome("cluster.yaml")].find((path) => existsSync(path) && !isBlankExample(path));
}

/** Undefined when no file is named and there is no default one: Titan then runs on one machine. */
export async function loadClusterConfig(file?: string): Promise<ClusterConfig | undefined> {
  const path = findClusterFile(file);
  return path === undefined ? undefined : { path, ...(await loadYamlFile(path, FORMAT)) };
}

/** For text that is not on disk yet. `path` names it in errors. */
export function parseClusterConfig(source: string, path: string): ClusterConfig {
  return { path, ...parseYaml(source, path, FORMAT) };
}

/** The workers that `names` picks by name, else by host, in the file's order. Without names, all of them. */
export function selectWorkers(config: ClusterConfig | undefined, names?: readonly string[]): WorkerConfig[] {
  const workers = config?.workers ?? [];
  if (!names?.length) return workers;
  const chosen = names.flatMap((name) => {
    const having = (key: "name" | "host"): WorkerConfig[] => workers.filter((worker) => sameName(worker[key], name));
    const found = [having("name"), having("host")].find((matches) => matches.length > 0);
    if (found) return found;
    const known = workers.map((worker) => worker.name);
    const problem = config ? `${config.path} has no worker` : "there is no cluster file, so no worker is";
    throw new TitanError("invalid_input", `${problem} named "${name}"`, {
      hint: known.length
        ? `Did you mean "${nearest(name, known)}"? Its workers are ${known.join(", ")}.`
        : "Add workers with `titan init`, or name a cluster file with --cluster.",
    });
  });
  return workers.filter((worker) => chosen.includes(worker));
}
