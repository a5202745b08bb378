import { existsSync } from "node:fs";
import { type Command, InvalidArgumentError } from "commander";
import { type LoadOptions, lossNotice } from "../coordinator/inference/options.js";
import { log } from "../core/log.js";
import { expandHome } from "../core/paths.js";
import { looksLikeFile, plainName } from "../lab/traces/predictors.js";
import { integerIn, numberIn, oneOf } from "../library/parsers.js";
import { PREDICTORS } from "../native/engine.js";
import { POLICIES } from "../native/expert-cache.js";
import { addClusterFlags } from "./cluster-flags.js";
import type { ModelFlags } from "./model-argument.js";

const MAX_PREFETCH_WIDTH = 256;
export const MAX_READERS = 64;

/** As commander parses them, they are the options of `loadModel`. */
export type EngineFlags = LoadOptions & ModelFlags;

export function parsePrefetchWidth(text: string): number | "auto" {
  return text.trim().toLowerCase() === "auto" ? "auto" : integerIn(0, MAX_PREFETCH_WIDTH)(text);
}

function parsePredictor(text: string): LoadOptions["predictor"] {
  const name = PREDICTORS.find((known) => known === plainName(text));
  if (name || looksLikeFile(text)) return name ?? { file: text };
  throw new InvalidArgumentError(
    `Choose from ${PREDICTORS.join(", ")}, or name a file that \`titan trace fit\` wrote (transition, probe).`,
  );
}

function warnOfLoss(command: Command): void {
  const notice = lossNotice(command.opts());
  if (notice) log.warn(notice);
}

function parseSpeculate(text: string): LoadOptions["speculate"] {
  const mode = (["off", "ngram", "auto"] as const).find((known) => known === text.trim().toLowerCase());
  if (mode || /\.gguf$/i.test(text) || existsSync(expandHome(text))) return mode ?? { file: text };
  throw new InvalidArgumentError("Choose off, ngram or auto, or name a draft model's GGUF file on this machine.");
}

/** The flags of every command that runs a model. */
export function addEngineFlags(command: Command): Command {
  return addClusterFlags(command)
    .option("--policy <name>", `what a full cache evicts: ${POLICIES.join(", ")} (default: decay)`, oneOf(POLICIES))
    .option(
      "--predictor <name>",
      `what guides prefetching: ${PREDICTORS.join(", ")}, or a fitted file (default: lookahead)`,
      parsePredictor,
    )
    .option("--prefetch-width <n>", "guesses to follow in each layer, or auto (default: auto)", parsePrefetchWidth)
    .option("--readers <n>", "reads under way at once on each node (default: 4)", integerIn(1, MAX_READERS))
    .option("--page-cache", "read experts through the system's page cache")
    .option("--cold", "start with empty caches, whatever the nodes have saved or kept warm")
    .option("--no-hedge", "wait for a slow worker until the call's deadline")
    .option("--route-bias <b>", "LOSSY: favour resident experts, from 0 to 1; try 0.2 (default: 0)", numberIn(0, 10))
    .option(
      "--route-keep <n>",
      "the router's top choices that the bias leaves alone (default: 2, or 1 if k < 4)",
      integerIn(1, 256),
    )
    .hook("preAction", warnOfLoss)
    .option(
      "--speculate <mode>",
      "guess tokens and verify several in a step: off, ngram, auto (ngram where it can run) or a draft model's GGUF " +
        "file. It is off under --wire exact (default: auto in run, chat and serve, unless --seed is given; else off)",
      parseSpeculate,
    )
    .option("--stock", "run plain llama.cpp on this machine, as the reference")
    .option("-y, --yes", "download a large model without asking");
}
