import { type Command, Option } from "commander";
import { type LoadOptions, lossNotice } from "../coordinator/inference/options.js";
import { DEFAULT_PROMPT_CACHE_BYTES } from "../coordinator/inference/reuse/plan.js";
import { log } from "../core/log.js";
import { formatBytes } from "../core/units.js";
import { ENGINE, TABLES } from "../library/options.js";
import { PREDICTORS } from "../native/engine.js";
import { POLICIES } from "../native/expert-cache.js";
import { addClusterFlags } from "./cluster-flags.js";
import type { ModelFlags } from "./model-argument.js";

/** As commander parses them, they are the options of `loadModel`. */
export type EngineFlags = LoadOptions & ModelFlags;

function warnOfLoss(command: Command): void {
  const notice = lossNotice(command.opts());
  if (notice) log.warn(notice);
}

/** The flags of every command that runs a model. */
export function addEngineFlags(command: Command): Command {
  return addClusterFlags(command)
    .option("--policy <name>", `what a full cache evicts: ${POLICIES.join(", ")} (default: decay)`, ENGINE.policy)
    .option(
      "--predictor <name>",
      `what guides prefetching: ${PREDICTORS.join(", ")}, or a fitted file (default: lookahead)`,
      ENGINE.predictor,
    )
    .option("--prefetch-width <n>", "guesses to follow in each layer, or auto (default: auto)", ENGINE.prefetchWidth)
    .option("--readers <n>", "reads under way at once on each node (default: 4)", ENGINE.readers)
    .option("--page-cache", "read experts through the system's page cache")
    .option("--cold", "start with empty caches, whatever the nodes have saved or kept warm")
    .option("--no-hedge", "wait for a slow worker until the call's deadline")
    .option("--route-bias <b>", "LOSSY: favour resident experts, from 0 to 1; try 0.2 (default: 0)", ENGINE.routeBias)
    .option(
      "--route-keep <n>",
      "the router's top choices that the bias leaves alone (default: 2, or 1 if k < 4)",
      ENGINE.routeKeep,
    )
    .hook("preAction", warnOfLoss)
    .option(
      "--speculate <mode>",
      "guess tokens and verify several in a step: off, ngram, mtp, auto (the most that can run) or a draft's GGUF " +
        "file. It is off under --wire exact (default: auto in run, chat and serve, unless --seed is given; else off)",
      ENGINE.speculate,
    )
    .option("--stock", "run plain llama.cpp on this machine, as the reference")
    .option("-y, --yes", "download a large model without asking");
}

/** For the commands that hold conversations. They pass `conversations` too. */
export function addPromptCacheFlag(command: Command): Command {
  const help = "what each node may keep of conversations on its disk, or off";
  const option = new Option("--prompt-cache <size>", help).argParser(TABLES.loadModel.promptCache);
  return command.addOption(option.default(DEFAULT_PROMPT_CACHE_BYTES, formatBytes(DEFAULT_PROMPT_CACHE_BYTES)));
}
