import type { StepEntry } from "../../native/engine.js";
import type { Proposal } from "../inference/speculation/speculator.js";
import type { Job } from "./job.js";
import type { Pacer } from "./pacer.js";
import type { Sequence } from "./sequences.js";

interface Share {
  job: Job;
  /** The next of its pending tokens. */
  count: number;
  /** Guesses at the tokens after those. */
  draft?: number[] | undefined;
}

export interface Batch {
  shares: Share[];
  /** All its tokens, and those of them that belong to prompts. */
  tokens: number;
  promptTokens: number;
  /** The answers that were under way, in this lane or another. */
  answers: number;
  /** Where the guesses came from. */
  proposal?: Proposal;
}

/** The oldest prompt is sure of half the budget. The rest goes to the shortest, so that none waits for a long one. */
function sharePrompts(prompts: Job[], budget: number): Share[] {
  const shares = prompts.map((job, at) => ({ job, count: at > 0 ? 0 : Math.min(job.pending, Math.ceil(budget / 2)) }));
  let left = budget - (shares[0]?.count ?? 0);
  for (const share of shares.toSorted((a, b) => a.job.pending - b.job.pending)) {
    const more = Math.min(left, share.job.pending - share.count);
    share.count += more;
    left -= more;
  }
  return shares.filter(({ count }) => count > 0);
}

/** What the next step computes: a token of each answer in its lane, and some of the prompts. `running` is oldest first. */
export function planBatch(running: Job[], pacer: Pacer, lanes: number): Batch {
  const active = running.filter(({ paused, ended }) => !paused && !ended);
  const suspect = active.find((job) => job.suspect && !job.stepping);
  const jobs = suspect ? [suspect] : active;
  const answers = jobs.filter(({ decoding }) => decoding);
  const nextTokens = answers
    .filter(({ stepping }) => !stepping)
    .sort((a, b) => a.steppedAtMs - b.steppedAtMs)
    .slice(0, Math.ceil(answers.length / lanes))
    .map((job) => ({ job, count: 1 }));
  const reading = jobs.filter(({ decoding, stepping }) => !decoding && !stepping);
  const prompts = sharePrompts(reading, pacer.promptBudget(answers.length));
  const promptTokens = prompts.reduce((sum, { count }) => sum + count, 0);
  const tokens = nextTokens.length + promptTokens;
  return { shares: [...nextTokens, ...prompts], tokens, promptTokens, answers: answers.length };
}

export function entryOf({ job, count, draft = [] }: Share): StepEntry {
  const { id, tokens: held } = job.sequence as Sequence;
  const sample = count === job.pending;
  const tokens = [...job.tokens.slice(held.length, held.length + count), ...draft];
  return {
    sequence: id,
    position: held.length,
    tokens,
    outputs: sample ? 1 + draft.length : 0,
    sample,
    drafted: draft.length,
  };
}
