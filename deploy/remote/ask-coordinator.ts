import type { ClusterConfig } from "../../coordinator/cluster/config.js";
import { TitanError } from "../../core/errors.js";
import type { Installation } from "../host/installation.js";
import { quote, quoteAll } from "../ssh/quote.js";
import { clusterFileForCoordinator } from "./coordinator-release.js";

/**
 * Runs a reporting command on `coordinator.host` for some workers, and returns the `nodes` of its JSON. What counts is
 * how that machine reaches the workers, and a laptop may reach them differently.
 */
export async function askCoordinator<Node>(
  there: Installation,
  config: ClusterConfig,
  command: string[],
  workers: readonly { name: string }[],
): Promise<Node[]> {
  const args = [...command, "--json", `--nodes=${workers.map(({ name }) => name).join(",")}`];
  // A command that reports a node's fault exits with 1, and still has its answer.
  const output = await there.run(
    `run \`titan ${command[0]}\` on the coordinator`,
    `file=$root/run/cluster.$$; trap 'rm -f "$file"' EXIT
    printf %s ${quote(await clusterFileForCoordinator(config))} >"$file"
    answer=$("$root/bin/titan" ${quoteAll(args)} --cluster="$file") || [ -n "$answer" ]; printf %s "$answer"`,
  );
  try {
    return JSON.parse(output).nodes;
  } catch (cause) {
    throw new TitanError("incompatible", `the coordinator's \`titan ${command[0]}\` gave no report`, {
      hint: "Run `titan up --nodes coordinator --reinstall`.",
      cause,
    });
  }
}
