import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { stringify } from "yaml";

/** Runs a reporting command. `nodes` has each node's entry under its name. */
export async function report(machine, args, options) {
  const result = await machine.titan([...args, "--json"], options);
  if (!result.stdout) throw new Error(`titan ${args[0]} printed nothing: ${result.stderr}`);
  return { ...result, nodes: Object.fromEntries(JSON.parse(result.stdout).nodes.map((node) => [node.name, node])) };
}

export const each = (nodes, key) => Object.values(nodes).map((node) => node[key]);

export const workerRoot = (host, port = 7411) => join(host.home, ".titan/workers", String(port));

export const workerPid = (host) => Number.parseInt(readFileSync(join(workerRoot(host), "run/worker"), "utf8"), 10);

export const filesUnder = (folder) => readdirSync(folder, { recursive: true }).sort();

export function writeCluster(machine, cluster) {
  writeFileSync(join(machine.titanHome, "cluster.yaml"), stringify({ version: 1, ...cluster }));
}
