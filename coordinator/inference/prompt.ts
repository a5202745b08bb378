import { TitanError } from "../../core/errors.js";
import type { Vocabulary } from "../../native/engine.js";
import { findMarks, type Marks } from "./reuse/marks.js";

export interface Message {
  role: "system" | "user" | "assistant";
  content: string;
}

export interface Prompt {
  tokens: number[];
  /** What the chat template says ends an answer, besides the model's own end tokens. */
  stops: string[];
  marks?: Marks | undefined;
}

/** A string is taken as it is. Messages go through the model's chat template. */
export async function makePrompt(vocabulary: Vocabulary, input: string | Message[]): Promise<Prompt> {
  const chat = typeof input === "string" ? undefined : await vocabulary.applyChatTemplate(JSON.stringify(input));
  const tokens = await vocabulary.tokenize(chat?.prompt ?? (input as string));
  if (tokens.length === 0) throw new TitanError("invalid_input", "the prompt is empty", { hint: "Give some text." });
  if (!chat) return { tokens, stops: [] };
  return { tokens, stops: chat.stops, marks: findMarks(vocabulary, tokens, input as Message[], chat.syntax.opening) };
}

/** Throws if the prompt cannot be held. `trainedTokens` is the model's own limit. */
export function checkFits(promptTokens: number, contextTokens: number, trainedTokens: number): void {
  if (promptTokens <= contextTokens) return;
  const message = `the prompt has ${promptTokens} tokens, and the context holds ${contextTokens}`;
  throw new TitanError("context_length_exceeded", message, {
    hint: `Shorten the prompt${promptTokens < trainedTokens ? `, or raise --ctx (this model takes ${trainedTokens})` : ""}.`,
  });
}
