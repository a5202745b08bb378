/** The prior counts as this many trials. */
const PRIOR_TRIALS = 3;
/** What is left of a trial after each token. A drafter that was given up on is thereby tried again, rarely. */
const KEPT_PER_TOKEN = 0.995;

/** How often each kind of guess has been right of late, given that the guesses before it were. */
export class Acceptance {
  readonly #prior: (kind: number) => number;
  readonly #counts = new Map<number, { right: number; trials: number }>();

  constructor(prior: (kind: number) => number) {
    this.#prior = prior;
  }

  chance(kind: number): number {
    const { right = 0, trials = 0 } = this.#counts.get(kind) ?? {};
    return (right + PRIOR_TRIALS * this.#prior(kind)) / (trials + PRIOR_TRIALS);
  }

  /** For each guess of a run, the chance that it and all before it are right. */
  chances(kinds: readonly number[]): number[] {
    let chance = 1;
    return kinds.map((kind) => {
      chance *= this.chance(kind);
      return chance;
    });
  }

  /** Compares a run of guesses with the tokens that came, as far as the first wrong one. */
  record(kinds: readonly number[], guesses: readonly number[], drawn: readonly number[]): void {
    for (const counts of this.#counts.values()) {
      counts.right *= KEPT_PER_TOKEN ** drawn.length;
      counts.trials *= KEPT_PER_TOKEN ** drawn.length;
    }
    for (const [at, guess] of guesses.slice(0, drawn.length).entries()) {
      const kind = kinds[at] as number;
      const { right = 0, trials = 0 } = this.#counts.get(kind) ?? {};
      this.#counts.set(kind, { right: right + Number(guess === drawn[at]), trials: trials + 1 });
      if (guess !== drawn[at]) return;
    }
  }
}
