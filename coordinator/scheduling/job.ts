import type { Sampling, TokenOdds } from "../../native/chat.js";
import type { Sequence } from "./sequences.js";

export interface JobRequest {
  prompt: number[];
  /** Without it, the answer ends when the model ends it or it fills the context. */
  maxTokens?: number | undefined;
  sampling?: Sampling | undefined;
  /** Goes on past the model's end token, so that a benchmark gets the length that it asked for. */
  ignoreEnd?: boolean | undefined;
  /** False computes the whole prompt, whatever the context holds. */
  reuse?: boolean | undefined;
  /** Names it for those who list `Scheduler.jobs`. */
  label?: string | undefined;
  signal?: AbortSignal | undefined;
  /** Gets each token but the model's end token. Returning "stop" ends the answer. */
  onToken?: ((token: number, odds: TokenOdds[]) => unknown) | undefined;
}

export type Finish = "end" | "stop" | "length" | "context";

export interface JobResult {
  finish: Finish;
  promptTokens: number;
  /** Those of the prompt that the context held already. */
  cachedTokens: number;
  /** Without the model's end token. */
  answerTokens: number;
  /** From submission until admission and until the first token, and from then until the last. */
  queuedMs: number;
  firstTokenMs: number;
  decodeMs: number;
}

/** The part of the context that admission sets aside for an answer. A longer answer may pause younger ones. */
const ANSWER_HEADROOM = 256;

/** One request on its way through the scheduler. */
export class Job {
  readonly request: JobRequest;
  /** The prompt and the answer so far. The sequence holds a prefix of them. */
  readonly tokens: number[];
  readonly result: Promise<JobResult>;
  readonly submittedAtMs = performance.now();
  /** Absent while it is queued. */
  sequence: Sequence | undefined;
  cachedTokens = 0;
  /** It gave up part of the context to an older job, and will compute that part again. */
  paused = false;
  /** Its last step failed, so the next is its own, to find out whose fault that was. */
  suspect = false;
  /** Whether it is in a step that is in flight, and when its last one ended. */
  stepping = false;
  steppedAtMs = 0;
  ended = false;
  #admittedAtMs = 0;
  #firstTokenAtMs: number | undefined;
  #resolve!: (result: JobResult) => void;
  #reject!: (error: unknown) => void;

  constructor(request: JobRequest) {
    this.request = request;
    this.tokens = [...request.prompt];
    this.result = new Promise((resolve, reject) => {
      this.#resolve = resolve;
      this.#reject = reject;
    });
  }

  get answerTokens(): number {
    return this.tokens.length - this.request.prompt.length;
  }

  /** Tokens to compute before the next can be sampled. */
  get pending(): number {
    return this.tokens.length - (this.sequence?.tokens.length ?? 0);
  }

  get decoding(): boolean {
    return this.answerTokens > 0 && this.pending === 1;
  }

  /** The most tokens that the answer may still have. */
  get tokensLeft(): number {
    return (this.request.maxTokens ?? Infinity) - this.answerTokens;
  }

  /** The context that it is expected to take, beyond what its sequence holds. */
  get wantedTokens(): number {
    return this.pending + Math.min(ANSWER_HEADROOM, this.tokensLeft - 1);
  }

  admit(sequence: Sequence): void {
    this.sequence = sequence;
    this.cachedTokens = sequence.tokens.length;
    this.#admittedAtMs = performance.now();
  }

  /** Records a token of the answer, and says whether that is the last. */
  take(token: number, odds: TokenOdds[], isEnd: boolean, contextTokens: number): Finish | undefined {
    const { ignoreEnd, onToken, maxTokens = Infinity } = this.request;
    this.#firstTokenAtMs ??= performance.now();
    if (isEnd && !ignoreEnd) return "end";
    this.tokens.push(token);
    if (onToken?.(token, odds) === "stop") return "stop";
    if (this.answerTokens >= maxTokens) return "length";
    return this.tokens.length > contextTokens ? "context" : undefined;
  }

  finish(finish: Finish): void {
    const nowMs = performance.now();
    const firstMs = this.#firstTokenAtMs ?? nowMs;
    this.ended = true;
    this.#resolve({
      finish,
      promptTokens: this.request.prompt.length,
      cachedTokens: this.cachedTokens,
      answerTokens: this.answerTokens,
      queuedMs: this.#admittedAtMs - this.submittedAtMs,
      firstTokenMs: firstMs - this.submittedAtMs,
      decodeMs: nowMs - firstMs,
    });
  }

  fail(error: unknown): void {
    this.ended = true;
    this.#reject(error);
  }
}
