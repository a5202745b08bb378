import type { Command } from "commander";
import { SHIPPED_CORPORA } from "../lab/quality/corpus.js";
import { parseChange, parseFraction, type QualityFloor } from "../lab/quality/floor.js";
import { DEFAULT_ANSWER_TOKENS } from "../lab/quality/reference.js";
import { flagValue, integerIn, numberIn } from "../library/parsers.js";

export interface QualityFlags extends QualityFloor {
  corpus?: string[];
  windows?: number;
  tasks?: string;
  answerTokens?: number;
}

export const repeated = (text: string, earlier: string[] = []): string[] => [...earlier, text];

/** What quality is measured on, and how much of it may be lost. */
export function addQualityFlags(command: Command): Command {
  return command
    .option(
      "--corpus <file>",
      `text or JSON Lines, NAME=FILE, or one of ${SHIPPED_CORPORA.join(", ")}; repeat it for more`,
      repeated,
    )
    .option("--windows <n>", "score only the first n windows of each corpus", integerIn(1, 2 ** 24))
    .option("--tasks <file>", "JSON Lines of question and answer")
    .option(
      "--answer-tokens <n>",
      `the longest reply to a task (default: ${DEFAULT_ANSWER_TOKENS})`,
      integerIn(1, 65_536),
    )
    .option("--max-kl <nats>", "the highest mean KL on any corpus", numberIn(0, 100))
    .option("--max-ppl-increase <share>", "the most that perplexity may rise, such as 1%", flagValue(parseChange))
    .option("--min-top1 <share>", "the lowest top-1 agreement, such as 95%", flagValue(parseFraction))
    .option("--min-accuracy <share>", "the lowest accuracy on the tasks", flagValue(parseFraction));
}
