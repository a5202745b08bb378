/** The counts of drafted tokens that a step may have. Few, so that each is soon measured. */
const DEPTHS = [1, 2, 3, 5, 7, 11, 15];
/** With the token before them, as many as the engine still takes for decoding. */
export const MAX_DRAFTED = 15;
/** Drafting must promise this much. A wrong guess also costs later steps, by the experts that it evicts. */
const MARGIN = 1.05;
/** A cost that rests on one sample is taken to be this much higher, and less so with more. */
const DOUBT = 0.12;
/** A time is the median of this many steps. */
const SAMPLES = 5;
/** Plain steps are the yardstick: some come first, and one comes now and then, sooner where the gain is small. */
const FIRST_PLAIN_STEPS = 2;
const MAX_WIDE_RUN = 24;
/** What a drafted token may cost, in plain steps: assumed until one is measured, and hoped for by a probe. */
const ASSUMED_TOKEN_COST = 0.4;
const HOPED_TOKEN_COST = 0.2;
/** The share of the time that probes may lose, and the most that is saved up for them, in plain steps. */
const PROBE_SHARE = 0.005;
const MAX_CREDIT = 2;
/** First tries that promise this speed-up have a fund of their own, so that one slow step does not end the search. */
const GREAT_PROMISE = 1.5;
const GRANT = 2;
/** After this many steps a depth's cost may be probed, and its old samples give way to the next. */
const STALE_STEPS = 48;
/** A probe that takes less than this share of what was expected outdates all old samples. */
const CHANGED = 0.55;

export interface Choice {
  depth: number;
  /** `worth` is the time, in plain steps, that the best known depth would take for the same tokens. */
  probe?: { worth: number; fund: "credit" | "grant" };
}

/** The lower one, since noise only adds time. */
function median(values: readonly number[]): number {
  return values.toSorted((a, b) => a - b)[(values.length - 1) >> 1] as number;
}

function keep(samples: number[], value: number): number[] {
  return [...samples, value].slice(-SAMPLES);
}

function hopedCost(depth: number, knownCost: number): number {
  return 1 + Math.min(HOPED_TOKEN_COST * depth, (knownCost - 1) / 2);
}

/** Chooses how many tokens a step drafts, from what steps of each width have cost. It reads no clock. */
export class DepthControl {
  #plainMs: number[] = [];
  /** By depth: the times of its last steps, in plain steps, and when the last one was. */
  readonly #costs = new Map<number, { samples: number[]; atStep: number }>();
  #steps = 0;
  #wideRun = 0;
  readonly #funds = { credit: MAX_CREDIT / 4, grant: GRANT };

  /** A depth that was never tried is scaled from the nearest that was. */
  #cost(depth: number): number {
    const distance = (other: number): number => Math.abs(Math.log(other / depth));
    const [nearest] = [...this.#costs].sort(([a], [b]) => distance(a) - distance(b));
    if (!nearest) return 1 + ASSUMED_TOKEN_COST * depth;
    const [measured, { samples }] = nearest;
    const cost = Math.max(1, median(samples)) * (1 + DOUBT / samples.length);
    return 1 + (depth * (cost - 1)) / measured;
  }

  #age(depth: number): number {
    return this.#steps - (this.#costs.get(depth)?.atStep ?? -STALE_STEPS);
  }

  /** `gains` is what each further drafted token is expected to add to a plain step's yield of 1, largest first. */
  choose(gains: readonly number[]): Choice {
    if (this.#plainMs.length < FIRST_PLAIN_STEPS) return { depth: 0 };
    const options = DEPTHS.filter((depth) => depth <= gains.length).map((depth) => ({
      depth,
      cost: this.#cost(depth),
      gain: gains.slice(0, depth).reduce((sum, gain) => sum + gain, 1),
    }));
    let best = { depth: 0, rate: 1 };
    for (const { depth, cost, gain } of options) {
      if (gain / cost > Math.max(MARGIN, best.rate)) best = { depth, rate: gain / cost };
    }
    if (this.#wideRun > Math.min(MAX_WIDE_RUN, MAX_WIDE_RUN * (best.rate - 1))) return { depth: 0 };
    const stale = options.filter(({ depth }) => depth !== best.depth && this.#age(depth) >= STALE_STEPS);
    for (const { depth, cost, gain } of stale.sort((a, b) => this.#age(b.depth) - this.#age(a.depth))) {
      const worth = gain / best.rate;
      const promise = worth / hopedCost(depth, cost);
      const fund = promise > GREAT_PROMISE && !this.#costs.has(depth) ? "grant" : "credit";
      // However dear the last sample was, a first try risks a step a token, and the least depth is tried in the end.
      const risk = Math.min(cost - worth, fund === "grant" ? 1 + depth - worth : depth === 1 ? MAX_CREDIT : Infinity);
      if (promise > MARGIN && risk <= this.#funds[fund]) return { depth, probe: { worth, fund } };
    }
    return { depth: best.depth };
  }

  #measure(depth: number, cost: number): void {
    const isStale = (other: number): boolean => this.#age(other) > STALE_STEPS;
    // Times have changed, and the other depths' old costs would keep them from ever being tried.
    if (isStale(depth) && cost < CHANGED * this.#cost(depth)) {
      for (const other of this.#costs.keys()) if (isStale(other)) this.#costs.delete(other);
    }
    const earlier = isStale(depth) ? [] : (this.#costs.get(depth)?.samples ?? []);
    this.#costs.set(depth, { samples: keep(earlier, cost), atStep: this.#steps });
  }

  /** `onceMs` is time that the step needed only because those before it were plain. */
  record({ depth, probe }: Choice, elapsedMs: number, onceMs = 0): void {
    this.#steps++;
    this.#wideRun = depth > 0 ? this.#wideRun + 1 : 0;
    if (depth === 0) this.#plainMs = keep(this.#plainMs, elapsedMs);
    const plainMs = median(this.#plainMs);
    if (depth > 0) this.#measure(depth, elapsedMs / plainMs);
    const spent = (elapsedMs + onceMs) / plainMs;
    if (probe) this.#funds[probe.fund] += probe.worth - spent;
    this.#funds.credit = Math.min(MAX_CREDIT, this.#funds.credit + (probe ? 0 : PROBE_SHARE * spent));
  }
}
