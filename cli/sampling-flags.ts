import type { Command } from "commander";
import type { GenerateRequest } from "../coordinator/scheduling/generate.js";
import { integerIn, numberIn } from "../library/parsers.js";

/** llama.cpp takes the next value to mean a random seed. */
const MAX_SEED = 2 ** 32 - 2;

export interface SamplingFlags {
  maxTokens?: number;
  temp?: number;
  seed?: number;
  topK?: number;
  topP?: number;
  minP?: number;
  repeatPenalty?: number;
  frequencyPenalty?: number;
  presencePenalty?: number;
  stop?: string[];
  system?: string;
}

export function addSamplingFlags(command: Command): Command {
  return command
    .option("-n, --max-tokens <n>", "the most tokens of an answer (default: until it ends)", integerIn(1, 2 ** 24))
    .option("--system <text>", "a system message")
    .option("--temp <t>", "the temperature; 0 always takes the likeliest token (default: 0.8)", numberIn(0, 100))
    .option("--seed <s>", "makes sampling repeatable (default: random)", integerIn(0, MAX_SEED))
    .option("--top-k <k>", "sample among the k likeliest tokens; 0 is all (default: 40)", integerIn(0, 2 ** 24))
    .option("--top-p <p>", "sample among the likeliest that add up to p (default: 0.95)", numberIn(0, 1))
    .option("--min-p <p>", "drop tokens below p times the likeliest (default: 0.05)", numberIn(0, 1))
    .option("--repeat-penalty <x>", "divides the logits of recent tokens (default: 1)", numberIn(0.01, 100))
    .option("--frequency-penalty <x>", "lowers a token's logit for each recent use (default: 0)", numberIn(-2, 2))
    .option("--presence-penalty <x>", "lowers the logits of recent tokens (default: 0)", numberIn(-2, 2))
    .option("--stop <text>", "end the answer before this text; may be repeated", (text, all: string[] = []) => [
      ...all,
      text,
    ]);
}

export function samplingOf(flags: SamplingFlags): Pick<GenerateRequest, "maxTokens" | "sampling" | "stops"> {
  const { maxTokens, stop, temp, seed, topK, topP, minP, repeatPenalty, frequencyPenalty, presencePenalty } = flags;
  const sampling = { temperature: temp, seed, topK, topP, minP, repeatPenalty, frequencyPenalty, presencePenalty };
  return { maxTokens, sampling, stops: stop };
}
