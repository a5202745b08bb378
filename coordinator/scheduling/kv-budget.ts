import { commonPrefix } from "../../core/common-prefix.js";
import type { LoadedModel } from "../inference/loaded-model.js";
import type { PromptCache } from "../inference/reuse/prompt-cache.js";
import { countCells, type Prefix, type Sequence, type Sequences } from "../inference/sequences.js";
import type { Request } from "./request.js";

/** Waiting for another request to compute a shared prefix is worth it from this length on. */
const WORTH_SHARING = 64;
/** Sequences give up their cells from the end, this many at a time, so that most of a prefix survives. */
const TRIM_TOKENS = 128;

/** Decides who gets the KV cache's cells: running requests by age, then new ones, then what is kept for reuse. */
export class KvBudget {
  readonly #sequences: Sequences;
  readonly #promptCache: PromptCache | undefined;
  readonly #model: LoadedModel;

  constructor(model: LoadedModel) {
    this.#promptCache = model.promptCache;
    this.#sequences = model.sequences;
    this.#model = model;
  }

  /** Whether it cannot fit even alone, since the context has shrunk. */
  isTooLong = ({ tokens, ended }: Request): boolean => !ended && tokens.length > this.#model.contextTokens;

  /** Where a queued or paused request would start from. A busy sequence's prefix takes no more cells, if room is short. */
  prefixFor(request: Request, admitted: Request[]): Prefix {
    const { tokens, sequence, options } = request;
    const among = (sources: readonly Sequence[]): Prefix => {
      const longest = this.#sequences.longestPrefix(tokens, sources);
      const own = { source: sequence ?? longest.source, length: sequence?.tokens.length ?? 0 };
      return options.reuse === false || own.length >= longest.length ? own : longest;
    };
    const { all } = this.#sequences;
    const best = among(all);
    return this.fits(request, best, admitted) ? best : among(all.filter(({ busy }) => busy));
  }

  /** Whether a request that starts from `prefix` fits beside those that run. Alone, it always does. */
  fits(request: Request, prefix: Prefix, admitted: Request[]): boolean {
    const running = admitted.filter(({ state }) => state === "running");
    if (running.length === 0) return true;
    const busy = this.#sequences.all.filter(({ busy }) => busy);
    const promised = running.reduce((sum, { pending, headroom }) => sum + pending + headroom, 0);
    const wanted = request.tokens.length - prefix.length + request.headroom;
    return countCells(busy, prefix) + promised + wanted <= this.#model.contextTokens;
  }

  /** Whether a running request is about to compute a good deal more of this one's tokens than `prefix` has. */
  gainsByWaiting({ tokens, options }: Request, prefix: Prefix, admitted: Request[]): boolean {
    const reading = admitted.filter(({ state, decoding }) => state === "running" && !decoding);
    if (options.reuse === false || reading.length === 0) return false;
    return reading.some((other) => {
      const shared = Math.min(commonPrefix(other.tokens, tokens), tokens.length - 1);
      return shared > Math.max(prefix.length, WORTH_SHARING, other.sequence?.tokens.length ?? 0);
    });
  }

  /** What is free once `tokens` more are in the context. Drafts get no more than that. */
  spare(tokens: number): number {
    return this.#model.contextTokens - this.#sequences.usedCells - tokens;
  }

  /** Whether `tokens` would fit in place of a sequence's own, once the idle sequences have made room. */
  couldFree(tokens: number, own: Sequence): boolean {
    const { all } = this.#sequences;
    return this.spare(tokens) + countCells(all) - countCells(all.filter((one) => one.busy && one !== own)) >= 0;
  }

  /** Frees cells for more tokens. If that takes pausing a request, it says false, and the step must be planned anew. */
  async makeRoom(tokens: number, admitted: Request[]): Promise<boolean> {
    const lacking = (): number => -this.spare(tokens);
    const cutBack = ({ id, tokens: held }: Sequence): Promise<number> =>
      this.#sequences.rollback(id, held.length - Math.max(TRIM_TOKENS, lacking()));
    while (lacking() > 0) {
      const idle = this.#sequences.idle.find((sequence) => sequence.tokens.length > 0);
      if (idle) {
        await this.#promptCache?.save(idle);
        await cutBack(idle);
        continue;
      }
      const youngest = admitted.findLast(
        ({ state, stepping, sequence }) => state !== "paused" || stepping || sequence?.tokens.length,
      ) as Request;
      youngest.pause();
      if (!youngest.stepping) await cutBack(youngest.sequence as Sequence);
      return false;
    }
    return true;
  }
}
