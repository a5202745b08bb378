import { once } from "node:events";
import { hostname } from "node:os";
import { resolve } from "node:path";
import { type Command, InvalidArgumentError, Option } from "commander";
import { log } from "../../core/log.js";
import { expandHome, titanHome } from "../../core/paths.js";
import { formatBytes, parseBudget, parseDuration, parseSize } from "../../core/units.js";
import { joinCluster } from "../../deploy/keys-join.js";
import { runLaunchProcess } from "../../lab/bench/launch/process.js";
import { flagValue, integerIn, oneOf } from "../../library/parsers.js";
import { BACKEND_CHOICES, type BackendChoice } from "../../native/addon.js";
import { budgetLimitBytes } from "../../native/memory.js";
import { hasWorkerKeys } from "../../proto/credentials.js";
import { joinHostPort } from "../../proto/host-port.js";
import { DEFAULT_WORKER_PORT } from "../../proto/version.js";
import { startWorker } from "../../worker/server.js";
import { interruptSignal } from "../exit.js";

const DEFAULT_IDLE = "10 min";

interface Flags {
  host?: string;
  port: number;
  memory?: number | "auto";
  store?: string;
  disk?: number;
  backend: BackendChoice;
  threads?: number;
  idle?: number;
  name?: string;
  join?: string;
  json?: boolean;
  exitWithStdin?: boolean;
}

function parseMemory(text: string): number | "auto" {
  const budget = parseBudget(text);
  if (budget.kind !== "share") return budget.kind === "auto" ? "auto" : budget.bytes;
  throw new InvalidArgumentError("A worker serves any model: give it a size or auto. --worker-memory takes a share.");
}

function parseDiskLimit(text: string): number {
  const bytes = parseSize(text);
  if (bytes > 0) return bytes;
  throw new InvalidArgumentError("Give a size above 0, or leave the flag out for no limit.");
}

/** The system closes the pipe however the parent ends. */
function exitWithStdin(): void {
  const exit = (): never => process.exit(0);
  process.stdin.on("end", exit).on("error", exit).resume().unref?.();
}

async function serve(flags: Flags): Promise<void> {
  const signal = interruptSignal();
  if (flags.exitWithStdin) exitWithStdin();
  if (flags.join !== undefined) await joinCluster(resolve(expandHome(flags.join)));
  const settings = {
    name: flags.name ?? hostname(),
    host: flags.host,
    port: flags.port,
    memoryBytes: flags.memory === "auto" ? undefined : flags.memory,
    storeDir: flags.store ? resolve(expandHome(flags.store)) : titanHome("store"),
    diskLimitBytes: flags.disk,
    backend: flags.backend,
    threads: flags.threads,
    idleMs: flags.idle ?? parseDuration(DEFAULT_IDLE),
  };
  const worker = await startWorker(settings, runLaunchProcess);
  const { host, port, context } = worker;
  const { identity, device, options } = context;
  const ready = { host, port, node_id: identity.nodeId, backend: device.backend, pid: process.pid };
  process.stdout.write(flags.json ? `${JSON.stringify(ready)}\n` : `listening on ${joinHostPort(host, port)}\n`);
  log.info(`worker ${options.name} computes on ${device.backend} (${device.description}); store: ${options.storeDir}`);
  if ((options.memoryBytes ?? 0) > budgetLimitBytes(device)) {
    log.warn(`its memory is lowered to ${formatBytes(budgetLimitBytes(device))}, which is what the GPU can hold`);
  }
  if (!hasWorkerKeys()) log.info("there are no keys here, so only this machine can reach it; `titan init` makes them");
  if (context.drain.draining) log.warn("this worker is drained, so coordinators leave it out");
  if (!signal.aborted) await once(signal, "abort");
  await worker.close();
}

export function register(program: Command): void {
  program
    .command("worker")
    .description("serve experts to a coordinator")
    .option("--host <host>", "the address to listen on (default: all with keys, 127.0.0.1 without)")
    .option("--port <port>", "the port; 0 picks a free one and prints it", integerIn(0, 65535), DEFAULT_WORKER_PORT)
    .option("--memory <size>", "the most memory for experts, or auto (default: auto)", flagValue(parseMemory))
    .option("--store <folder>", "where experts are kept (default: TITAN_HOME/store)")
    .option("--disk <size>", "the most disk space that deploys may fill (default: no limit)", flagValue(parseDiskLimit))
    .option("--backend <name>", BACKEND_CHOICES.join(", "), oneOf(BACKEND_CHOICES), "auto")
    .option("--threads <n>", "CPU threads for computing (default: by the machine's cores)", integerIn(1, 1024))
    .option(
      "--idle <time>",
      `give memory back after this long without work (default: ${DEFAULT_IDLE})`,
      flagValue(parseDuration),
    )
    .option("--name <name>", "what it calls itself (default: the host name)")
    .option("--join <file>", "take and keep the keys that `titan init --join-file` wrote on the coordinator")
    .option("--json", "print one line of JSON once it listens")
    .addOption(new Option("--exit-with-stdin").hideHelp())
    .addHelpText("after", "\nExample:\n  titan worker --memory 24GB --store /Volumes/Fast/titan --disk 200GB")
    .action(serve);
}
