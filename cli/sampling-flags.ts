import type { Command } from "commander";
import { requestOf } from "../library/model.js";
import { type OptionsOf, TABLES } from "../library/options.js";

/** As `generate` takes them, but for the name of one. */
export type SamplingFlags = Omit<OptionsOf<typeof TABLES.generate>, "temperature" | "signal"> & { temp?: number };

export function addSamplingFlags(command: Command): Command {
  const read = TABLES.generate;
  return command
    .option("-n, --max-tokens <n>", "the most tokens of an answer (default: until it ends)", read.maxTokens)
    .option("--system <text>", "a system message")
    .option("--temp <t>", "the temperature; 0 always takes the likeliest token (default: 0.8)", read.temperature)
    .option("--seed <s>", "makes sampling repeatable (default: random)", read.seed)
    .option("--top-k <k>", "sample among the k likeliest tokens; 0 is all (default: 40)", read.topK)
    .option("--top-p <p>", "sample among the likeliest that add up to p (default: 0.95)", read.topP)
    .option("--min-p <p>", "drop tokens below p times the likeliest (default: 0.05)", read.minP)
    .option("--repeat-penalty <x>", "divides the logits of recent tokens (default: 1)", read.repeatPenalty)
    .option("--frequency-penalty <x>", "lowers a token's logit for each recent use (default: 0)", read.frequencyPenalty)
    .option("--presence-penalty <x>", "lowers the logits of recent tokens (default: 0)", read.presencePenalty)
    .option("--stop <text>", "end the answer before this text; may be repeated", (text, all: string[] = []) => [
      ...all,
      text,
    ]);
}

export function samplingOf(flags: SamplingFlags): ReturnType<typeof requestOf> {
  return requestOf({ ...flags, temperature: flags.temp });
}
