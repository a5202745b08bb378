import { sum } from "../../core/statistics.js";
import type { Counters } from "../../native/expert-cache.js";
import type { Tally } from "../../native/simulator.js";

export interface Phases {
  prefill: Tally;
  decode: Tally;
}

/** docs/traces.md defines them. */
export interface Figures {
  tokens: number;
  accesses: number;
  misses: number;
  hit_rate: number;
  /** These three add up to the hit rate. */
  resident_hit_rate: number;
  prefetch_hit_rate: number;
  late_hit_rate: number;
  loads_per_token: number;
  wasted_loads_per_token: number;
  bytes_per_token: number;
  stall_ms_per_token: number;
  network_ms_per_token: number;
  round_trips_per_token: number;
  wire_bytes_per_token: number;
  tokens_per_sec: number;
}

/** Of all the tokens that were replayed, and of the batches and the single tokens apart. */
export interface Outcome extends Figures {
  prefill: Figures;
  decode: Figures;
}

const ratio = (part: number, whole: number): number => (whole > 0 ? part / whole : 0);

/** With a `node`, the caches' figures are that node's alone. */
export function figuresOf(tallies: Tally[], node?: number): Figures {
  const total = (name: Exclude<keyof Tally, "nodes">): number => sum(tallies.map((tally) => tally[name]));
  const counters = tallies.flatMap(({ nodes }) => (node === undefined ? nodes : (nodes[node] ?? [])));
  const count = (name: keyof Counters): number => sum(counters.map((own) => own[name]));
  const [tokens, misses, late] = [total("tokens"), count("misses"), count("prefetchLate")];
  const accesses = count("residentHits") + count("prefetchHits") + misses;
  return {
    tokens,
    accesses,
    misses,
    hit_rate: misses === 0 ? 1 : (accesses - misses) / accesses,
    resident_hit_rate: accesses === 0 ? 1 : count("residentHits") / accesses,
    prefetch_hit_rate: ratio(count("prefetchHits") - late, accesses),
    late_hit_rate: ratio(late, accesses),
    loads_per_token: ratio(misses + count("prefetchIssued"), tokens),
    wasted_loads_per_token: ratio(count("prefetchWasted"), tokens),
    bytes_per_token: ratio(count("diskBytes"), tokens),
    stall_ms_per_token: ratio(sum(tallies.map(({ nodes }) => nodes[node ?? 0]?.stallMs ?? 0)), tokens),
    network_ms_per_token: ratio(total("networkMs"), tokens),
    round_trips_per_token: ratio(total("roundTrips"), tokens),
    wire_bytes_per_token: ratio(total("wireBytes"), tokens),
    tokens_per_sec: ratio(1000 * tokens, total("ms")),
  };
}

export function outcomeOf(groups: Phases[]): Outcome {
  const [prefill, decode] = [groups.map((group) => group.prefill), groups.map((group) => group.decode)];
  return { ...figuresOf([...prefill, ...decode]), prefill: figuresOf(prefill), decode: figuresOf(decode) };
}
