import { type Command, Option } from "commander";
import type { WireMode } from "../coordinator/placement/facts.js";
import type { PlacementChoice, PlaceOptions } from "../coordinator/placement/place-model.js";
import type { Budget } from "../core/units.js";
import { TABLES } from "../library/options.js";
import { BACKEND_CHOICES, type BackendChoice } from "../native/addon.js";
import { addClusterFileFlag, parseNodes } from "./node-flags.js";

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

/** The flags of every command that loads a model. */
export function addClusterFlags(command: Command): Command {
  const read = TABLES.loadModel;
  const capacity = new Option("--capacity <n>", "slots a layer on every node, in place of the budgets");
  return addClusterFileFlag(command)
    .option("--nodes <a,b>", "use only these of its workers", parseNodes)
    .option("--local-workers <n>", "start n workers on this machine, and give each a share", read.localWorkers)
    .option("--placement <kind>", "auto, local, layers, striped, stages, or a plan file", read.placement, "auto")
    .option(
      "--memory <size>",
      "the coordinator's memory for experts: 16GB, 25% of the model's experts, or auto",
      read.memory,
    )
    .option("--worker-memory <size>", "the same for each worker", read.workerMemory)
    .addOption(capacity.argParser(read.capacity).conflicts(["memory", "workerMemory"]))
    .option("--replicas <n>", "spare copies of each worker's experts on other workers", read.replicas)
    .option("--replan", "choose afresh, even if that moves experts which workers already have")
    .option(
      "--wire <mode>",
      "exact gives the same bits on any cluster or budget; fast may round differently, even on one machine",
      read.wire,
      "fast",
    )
    .option("--ctx <n>", "the context's length in tokens (default: 32768, or less if memory is short)", read.ctx)
    .option(
      "--cache-type <type>",
      "the KV cache's type: f16, q8_0 (half the memory) or q4_0 (default: f16)",
      read.cacheType,
    )
    .option("--threads <n>", "CPU threads for computing, on the coordinator and each local worker", read.threads)
    .option("--backend <name>", `${BACKEND_CHOICES.join(", ")} (default: auto)`, read.backend);
}

/** For commands that plan for a server. Pass it on as `sequences`. */
export function concurrencyOption(): Option {
  return new Option("--concurrency <n>", "plan for this many requests at once (default: 1)").argParser(
    TABLES.plan.concurrency,
  );
}
