import { commonPrefix } from "../../core/common-prefix.js";
import type { Job } from "./job.js";
import type { Sequence, Sequences } from "./sequences.js";

/** Waiting for another job to compute a shared prefix is worth it from this length on. */
const WORTH_SHARING = 64;
/** Sequences give up their room from the end, this much at a time, so that most of a prefix survives. */
const TRIM_TOKENS = 128;

/** Decides who gets the context's memory: running jobs by age, then new ones, then what is kept for reuse. */
export class Room {
  readonly #sequences: Sequences;
  readonly #contextTokens: number;

  constructor(sequences: Sequences, contextTokens: number) {
    this.#sequences = sequences;
    this.#contextTokens = contextTokens;
  }

  /** Whether a queued or paused job fits beside those that run. Alone, it always does. */
  fits(job: Job, running: Job[]): boolean {
    const active = running.filter(({ paused }) => !paused);
    if (active.length === 0) return true;
    const closest = job.sequence || job.request.reuse === false ? undefined : this.#sequences.closest(job.tokens);
    const shared = closest?.source.busy ? closest.common : 0;
    const promised = active.reduce((sum, other) => sum + other.wantedTokens, 0);
    return this.#sequences.busyCells + promised + job.wantedTokens - shared <= this.#contextTokens;
  }

  /** Whether a running job is about to compute a good deal of this one's prompt. */
  gainsByWaiting(job: Job, running: Job[]): boolean {
    const reading = running.filter(({ answerTokens }) => answerTokens === 0);
    if (job.request.reuse === false || reading.length === 0) return false;
    const { common } = this.#sequences.closest(job.tokens);
    const shared = Math.max(...reading.map((other) => commonPrefix(other.tokens, job.tokens)));
    return Math.min(shared, job.tokens.length - 1) > Math.max(common, WORTH_SHARING);
  }

  /** What is free once `tokens` more are in the context. Guesses get no more than that. */
  spare(tokens: number): number {
    return this.#contextTokens - this.#sequences.usedCells - tokens;
  }

  /** Frees room for more tokens. If that takes pausing a job, it says false, and the step must be planned anew. */
  async clear(tokens: number, running: Job[]): Promise<boolean> {
    const sequences = this.#sequences;
    const lacking = (): number => -this.spare(tokens);
    const cutBack = (sequence: Sequence): Promise<void> =>
      sequences.trim(sequence, sequence.tokens.length - Math.max(TRIM_TOKENS, lacking()));
    while (lacking() > 0) {
      const idle = sequences.idle.find((sequence) => sequence.tokens.length > 0);
      if (idle) {
        await cutBack(idle);
        continue;
      }
      const youngest = running.findLast((job) => !job.paused || job.stepping || job.sequence?.tokens.length) as Job;
      youngest.paused = true;
      if (!youngest.stepping) await cutBack(youngest.sequence as Sequence);
      return false;
    }
    return true;
  }
}
