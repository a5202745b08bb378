import { codedDivergence, type Distribution } from "./distribution.js";

/** Welford's running mean and variance. */
export class Moments {
  count = 0;
  mean = 0;
  #squares = 0;

  add(value: number): void {
    const distance = value - this.mean;
    this.mean += distance / ++this.count;
    this.#squares += distance * (value - this.mean);
  }

  get standardError(): number {
    return this.count > 1 ? Math.sqrt(this.#squares / (this.count - 1) / this.count) : 0;
  }
}

const SMALLEST = 1e-9;
const BINS_PER_E = 1000;
/** Up to a thousand nats. */
const BINS = 28 * BINS_PER_E;

/** Quantiles within 0.1%, in memory that does not grow with the values. Those under 1e-9 count as 0. */
export class Quantiles {
  readonly #counts = new Uint32Array(BINS);
  #total = 0;

  add(value: number): void {
    const bin = value < SMALLEST ? 0 : Math.min(BINS - 1, 1 + Math.floor(BINS_PER_E * Math.log(value / SMALLEST)));
    this.#counts[bin] = (this.#counts[bin] ?? 0) + 1;
    this.#total++;
  }

  #ranked(rank: number): number {
    let seen = 0;
    const bin = this.#counts.findIndex((count) => {
      seen += count;
      return seen > rank;
    });
    return bin <= 0 ? 0 : SMALLEST * Math.exp((bin - 0.5) / BINS_PER_E);
  }

  /** Interpolates between neighbours, as numpy and llama-perplexity do. */
  at(fraction: number): number {
    const place = fraction * (this.#total - 1);
    const [below, above] = [this.#ranked(Math.floor(place)), this.#ranked(Math.ceil(place))];
    return below + (above - below) * (place % 1);
  }
}

/** A variant against the reference. The names are those of the JSON output; NLL and KL are in nats a token. */
export interface Scores {
  tokens: number;
  perplexity: number;
  reference_perplexity: number;
  /** As a fraction: 0.01 is 1% more. */
  perplexity_change: number;
  nll_change: number;
  nll_change_se: number;
  top1_agreement: number;
  top1_agreement_se: number;
  kl_mean: number;
  kl_mean_se: number;
  kl_median: number;
  kl_p90: number;
  kl_p99: number;
}

export interface TokenScore {
  referenceNll: number;
  nll: number;
  agrees: boolean;
  kl: number;
}

export function scoreToken(reference: Distribution, { nll, top, codes }: Distribution): TokenScore {
  return {
    referenceNll: reference.nll,
    nll,
    agrees: top === reference.top,
    kl: codedDivergence(reference.codes, codes),
  };
}

export class Tally {
  readonly #referenceNll = new Moments();
  /** Paired token by token, which takes the text's own difficulty out of the error. */
  readonly #nllChange = new Moments();
  readonly #agreement = new Moments();
  readonly #kl = new Moments();
  readonly #klQuantiles = new Quantiles();

  add({ referenceNll, nll, agrees, kl }: TokenScore): void {
    this.#referenceNll.add(referenceNll);
    this.#nllChange.add(nll - referenceNll);
    this.#agreement.add(Number(agrees));
    this.#kl.add(kl);
    this.#klQuantiles.add(kl);
  }

  scores(): Scores {
    const { count, mean } = this.#agreement;
    return {
      tokens: count,
      perplexity: Math.exp(this.#referenceNll.mean + this.#nllChange.mean),
      reference_perplexity: Math.exp(this.#referenceNll.mean),
      perplexity_change: Math.expm1(this.#nllChange.mean),
      nll_change: this.#nllChange.mean,
      nll_change_se: this.#nllChange.standardError,
      // Rounding must not put a fraction of exactly 95% under a floor of 95%.
      top1_agreement: Math.round(mean * count) / count,
      top1_agreement_se: this.#agreement.standardError,
      kl_mean: this.#kl.mean,
      kl_mean_se: this.#kl.standardError,
      kl_median: this.#klQuantiles.at(0.5),
      kl_p90: this.#klQuantiles.at(0.9),
      kl_p99: this.#klQuantiles.at(0.99),
    };
  }
}
