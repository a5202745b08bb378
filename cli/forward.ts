import type { Command, Option } from "commander";
import type { ClusterConfig } from "../coordinator/cluster/config.js";
import { log } from "../core/log.js";
import { coordinatorHost, type Host, onHost } from "../deploy/hosts.js";
import { runAttached } from "../deploy/remote/attached.js";
import { clusterFileForCoordinator } from "../deploy/remote/coordinator-release.js";
import { createJob, detachJob } from "../deploy/remote/jobs.js";
import { printJson } from "./output.js";
import { openDialog } from "./ssh-flags.js";

/** Drops the flags that mean something only here. A word that is another flag's value is kept, whatever it says. */
export function remoteArguments(
  words: string[],
  options: readonly Pick<Option, "long" | "short" | "required">[],
): string[] {
  const [word, ...rest] = words;
  if (word === undefined || word === "--") return words;
  const hasValue = options.some(({ long, short, required }) => required && (word === long || word === short));
  const flag = [word, ...rest.splice(0, hasValue ? 1 : 0)];
  return [...(/^--(detach|cluster(=.*)?)$/s.test(word) ? [] : flag), ...remoteArguments(rest, options)];
}

/** A detached command's input is sent whole before it starts, so waiting for a pipe that it never reads would hang. */
function readsStdin(command: Command): boolean {
  const flags = command.opts();
  const needsPrompt = command.name() === "run" && flags.prompt === undefined;
  return !process.stdin.isTTY && (needsPrompt || [...command.args, ...Object.values(flags)].includes("-"));
}

/** Runs the command that was typed on `coordinator.host`, and returns its exit code. */
export async function forward(command: Command, config: ClusterConfig): Promise<number> {
  const { detach, json, localWorkers } = command.opts();
  const args = remoteArguments(process.argv.slice(2), command.options);
  const takesCluster = localWorkers === undefined && command.options.some(({ long }) => long === "--cluster");
  const clusterFile = takesCluster ? await clusterFileForCoordinator(config) : undefined;
  return onHost(coordinatorHost(config) as Host, openDialog({}), async (there) => {
    const id = await createJob(there, args, clusterFile);
    log.info(`Running on ${config.coordinator.host}.`);
    if (!detach) return runAttached(there, id);
    await detachJob(there, id, readsStdin(command) ? process.stdin : "");
    if (json) printJson({ job: id, host: config.coordinator.host });
    else process.stdout.write(`${id}\n`);
    log.info(`Watch it with: titan jobs ${id} --follow`);
    return 0;
  });
}
