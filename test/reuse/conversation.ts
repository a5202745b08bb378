// A conversation in token ids, as a chat template makes it: the next turn parts from the last prompt before its end.
import { Scheduler } from "../../coordinator/scheduling/scheduler.js";
import { variedTokens } from "../support/varied-tokens.js";

export const KEEPING = { conversations: true, promptCache: 1e9, threads: 1, ctx: 2048, sequences: 2 };

const text = (length, seed) => variedTokens(length, 100, seed).map((token) => token + 3);
const OPENING = [4, 5, 6];

/** A system prompt of 300 tokens, and messages given as [length, seed]. */
export function promptOf(...messages) {
  const [prompt, turns] = [text(300, 1), []];
  for (const [length, seed] of messages) {
    turns.push(prompt.length);
    prompt.push(...text(length, seed));
  }
  return { prompt: [...prompt, ...OPENING], marks: { turns, opening: prompt.length } };
}

export const FIRST = promptOf([260, 2]);
export const SECOND = promptOf([260, 2], [20, 3], [40, 4]);

/** `odds` are the log probabilities of the likeliest tokens, at each token of the answer. */
export async function ask(model, request, maxTokens = 3) {
  const [tokens, odds] = [[], []];
  const onToken = (token, likeliest) => {
    tokens.push(token);
    odds.push(...likeliest.map(({ logprob }) => logprob));
  };
  const sampling = { temperature: 0, logprobs: 4 };
  const result = await Scheduler.of(model).submit({ ...request, maxTokens, sampling, ignoreEnd: true, onToken });
  return { ...result, tokens, odds };
}
