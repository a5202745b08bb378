/** The pause that a running answer may see while a prompt is read: this long, or this many of its usual steps. */
const PAUSE_MS = 250;
const PAUSE_STEPS = 4;
const MIN_CHUNK = 16;
/** After a step with a prompt in it, answers get this share of its time for steps of their own. */
const ANSWER_TIME_SHARE = 0.5;
/** Each chunk reads the experts from disk again, so it may compute for this many times its wait for them. */
const DISK_WAITS = 2;

export interface StepTiming {
  promptTokens: number;
  answers: number;
  elapsedMs: number;
  diskWaitMs: number;
}

/**
 * Shares time between prompts and running answers. The answers also get steps with no prompt in them, since the
 * expert caches learn what to keep only from those.
 */
export class Pacer {
  /** By the last step that read a good part of a prompt. */
  promptMsPerToken = Infinity;
  readonly #maxChunk: number;
  #chunk = 2 * MIN_CHUNK;
  #decodeMs = 0;
  #owedMs = 0;

  constructor(maxChunk: number) {
    this.#maxChunk = maxChunk;
  }

  /** The prompt tokens that the next step may hold, beside a token for each of `answers`. */
  promptBudget(answers: number): number {
    if (answers === 0) return this.#maxChunk;
    return this.#owedMs > 0 ? 0 : Math.min(this.#chunk, this.#maxChunk - answers);
  }

  record({ promptTokens, answers, elapsedMs, diskWaitMs }: StepTiming): void {
    if (promptTokens === 0) {
      this.#decodeMs = elapsedMs;
      this.#owedMs -= elapsedMs;
      return;
    }
    if (promptTokens >= 4 * MIN_CHUNK) this.promptMsPerToken = elapsedMs / promptTokens;
    this.#owedMs = answers > 0 ? elapsedMs * ANSWER_TIME_SHARE : 0;
    const targetMs = Math.max(PAUSE_MS, PAUSE_STEPS * this.#decodeMs, DISK_WAITS * diskWaitMs);
    const computeMs = Math.max(1, elapsedMs - diskWaitMs);
    const fitting = Math.floor((promptTokens * targetMs) / computeMs);
    // A short prompt that was quick says nothing against a larger chunk.
    const chunk = computeMs > targetMs ? fitting : Math.max(this.#chunk, fitting);
    this.#chunk = Math.min(this.#maxChunk, Math.max(MIN_CHUNK, chunk));
  }
}
