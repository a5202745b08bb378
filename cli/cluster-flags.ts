import { existsSync } from "node:fs";
import { type Command, InvalidArgumentError, Option } from "commander";
import type { ConnectOptions } from "../coordinator/cluster/connect.js";
import { PLANNED_KINDS } from "../coordinator/placement/candidates.js";
import { WIRE_MODES, type WireMode } from "../coordinator/placement/facts.js";
import type { PlacementChoice, PlaceOptions } from "../coordinator/placement/place-model.js";
import { nearest } from "../core/nearest.js";
import { type Budget, parseBudget } from "../core/units.js";
import { flagValue, integerIn, oneOf } from "../library/parsers.js";
import { BACKEND_CHOICES, type BackendChoice } from "../native/addon.js";
import { addClusterFileFlag, parseNodes } from "./node-flags.js";

/** Each is a process with an engine of its own. */
const MAX_LOCAL_WORKERS = 64;
const MAX_REPLICAS = 8;

/** As commander parses them. They are also placeModel's options: `placeModel(layout, cluster, { ...flags, signal })`. */
export interface ClusterFlags extends PlaceOptions {
  cluster?: string;
  nodes?: string[];
  localWorkers?: number;
  placement: PlacementChoice;
  memory?: Budget;
  workerMemory?: Budget;
  capacity?: number;
  replicas?: number;
  replan?: boolean;
  wire: WireMode;
  ctx?: number;
  /** Without these two, the cluster file's `coordinator` decides. */
  threads?: number;
  backend?: BackendChoice;
}

export function parsePlacement(text: string): PlacementChoice {
  const words = ["auto", ...PLANNED_KINDS, "stages"] as const;
  const typed = text.trim().toLowerCase();
  const word = words.find((candidate) => candidate === typed);
  if (word) return word;
  const choices = `Choose from ${words.join(", ")}, or name a file that \`titan plan -o\` wrote.`;
  if (/[./]/.test(text) || existsSync(text)) return { file: text };
  throw new InvalidArgumentError(`Did you mean "${nearest(text, words)}"? ${choices}`);
}

/** The flags of every command that loads a model. */
export function addClusterFlags(command: Command): Command {
  const budget = flagValue(parseBudget);
  const capacity = new Option("--capacity <n>", "slots a layer on every node, in place of the budgets");
  return addClusterFileFlag(command)
    .option("--nodes <a,b>", "use only these of its workers", parseNodes)
    .option(
      "--local-workers <n>",
      "start n workers on this machine, and give each a share",
      integerIn(0, MAX_LOCAL_WORKERS),
    )
    .option("--placement <kind>", "auto, local, layers, striped, stages, or a plan file", parsePlacement, "auto")
    .option(
      "--memory <size>",
      "the coordinator's memory for experts: 16GB, 25% of the model's experts, or auto",
      budget,
    )
    .option("--worker-memory <size>", "the same for each worker", budget)
    .addOption(capacity.argParser(integerIn(1, 65_536)).conflicts(["memory", "workerMemory"]))
    .option("--replicas <n>", "spare copies of each worker's experts on other workers", integerIn(0, MAX_REPLICAS))
    .option("--replan", "choose afresh, even if that moves experts which workers already have")
    .option(
      "--wire <mode>",
      "exact gives the same bits on any cluster or budget; fast may round differently, even on one machine",
      oneOf(WIRE_MODES),
      "fast",
    )
    .option("--ctx <n>", "the context's length in tokens", integerIn(1, 2 ** 24))
    .option("--threads <n>", "CPU threads for computing, on the coordinator and each local worker", integerIn(1, 1024))
    .option("--backend <name>", `${BACKEND_CHOICES.join(", ")} (default: auto)`, oneOf(BACKEND_CHOICES));
}

/** For commands that plan for a server. Pass it on as `sequences`. */
export function concurrencyOption(): Option {
  return new Option("--concurrency <n>", "plan for this many requests at once (default: 1)").argParser(
    integerIn(1, 256),
  );
}

/** For connectCluster. */
export function connectOptions(flags: ClusterFlags, signal?: AbortSignal): ConnectOptions {
  const { cluster, nodes, localWorkers, backend, threads } = flags;
  return { clusterFile: cluster, nodes, localWorkers, backend, threads, signal };
}
