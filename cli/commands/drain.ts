import type { Command } from "commander";
import { loadClusterConfig, selectWorkers } from "../../coordinator/cluster/config.js";
import { connectWorker } from "../../coordinator/cluster/connect.js";
import { parseDuration } from "../../core/units.js";
import { drain } from "../../deploy/drain.js";
import { forEach } from "../../deploy/hosts.js";
import { commaList, flagValue } from "../../library/parsers.js";
import { errorJson, reportFailures } from "../host-report.js";
import { addClusterFileFlag } from "../node-flags.js";
import { printable, printJson } from "../output.js";

const DEFAULT_TIMEOUT = "10 min";

interface Flags {
  cluster?: string;
  undo?: boolean;
  timeout?: number;
  json?: boolean;
}

async function run(names: string[], flags: Flags): Promise<void> {
  // An empty name must be refused as unknown: no names at all would choose every worker.
  const chosen = names.flatMap((name) => (commaList(name).length > 0 ? commaList(name) : name));
  const workers = selectWorkers(await loadClusterConfig(flags.cluster), chosen);
  const outcomes = await forEach(workers, async (worker) => {
    const handle = await connectWorker(worker);
    return flags.undo ? handle.setDraining(false) : drain(handle, flags.timeout ?? parseDuration(DEFAULT_TIMEOUT));
  });
  const nodes = outcomes.map(({ name, value, error }) => {
    return { name, drained: error ? null : !flags.undo, was_drained: value ?? null, error: errorJson(error) };
  });
  const state = flags.undo ? "is in service" : "is drained: nobody uses it, until `titan drain --undo NODE`";
  if (flags.json) printJson({ nodes });
  else for (const { name, error } of outcomes) if (!error) process.stdout.write(`${printable(name)} ${state}\n`);
  reportFailures(outcomes);
}

export function register(program: Command): void {
  addClusterFileFlag(program.command("drain"))
    .description("take a worker out of service without failing a request")
    .argument("<nodes...>", "workers of the cluster file")
    .option("--undo", "put it back in service")
    .option(
      "--timeout <time>",
      `how long to wait for its users (default: ${DEFAULT_TIMEOUT})`,
      flagValue(parseDuration),
    )
    .option("--json", "print JSON")
    .addHelpText("after", "\nExamples:\n  titan drain laptop\n  titan drain laptop --undo")
    .action(run);
}
