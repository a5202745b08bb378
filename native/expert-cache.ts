export const POLICIES = ["decay", "lru", "lfu"] as const;
export type Policy = (typeof POLICIES)[number];

export const COUNTER_NAMES = [
  "expertRows",
  "residentHits",
  "prefetchHits",
  "misses",
  "prefetchIssued",
  "prefetchUsed",
  "prefetchWasted",
  "prefetchLate",
  "prefetchDuplicate",
  "diskBytes",
  "diskMs",
  "stallMs",
  "computeMs",
  "residentBytes",
] as const;

/** Totals since a node loaded its share, but for `residentBytes`, which is a level. docs/cache.md defines them. */
export type Counters = Record<(typeof COUNTER_NAMES)[number], number>;

export function makeCounters(value: (name: keyof Counters) => number = () => 0): Counters {
  const counters = {} as Counters;
  for (const name of COUNTER_NAMES) counters[name] = value(name);
  return counters;
}

/** What happened between two readings. The level is the later one's. */
export function countersSince(now: Counters, before: Counters): Counters {
  return makeCounters((name) => now[name] - (name === "residentBytes" ? 0 : before[name]));
}

/** What happened in one stretch of time and then in the next. */
export function countersThen(first: Counters, next: Counters): Counters {
  return makeCounters((name) => next[name] + (name === "residentBytes" ? 0 : first[name]));
}

export const ADAPTIVE_WIDTH = -1;

export interface CacheSettings {
  policy: Policy;
  /** Slots for each layer, or 0 for one arena. */
  capacity: number;
  /** Guesses to follow in each layer, or `ADAPTIVE_WIDTH`. */
  prefetchWidth: number;
  readers: number;
  pageCache: boolean;
}

export interface CacheOptions extends CacheSettings {
  budgetBytes: number;
  /** Lets a CPU rearrange resident experts and multiply rows in tiles, which is quicker and changes low bits. */
  repack?: boolean;
}

export interface LayerShape {
  index: number;
  expertCount: number;
  expertsUsed: number;
  parts: { type: number; columns: number; rows: number }[];
  /** The experts that this node expects to compute. */
  experts: number[];
}

export interface CacheStatus {
  /** Where the experts run: the CPU, if the GPU has no kernel for one of their types. */
  backend: string;
  counters: Counters;
  arenaBytes: number;
  /** The most that resident and loading experts have ever taken together. */
  peakBytes: number;
  prefetchWidth: number;
  wantsHints: boolean;
  /** Whether anything is being read, or is waiting to be. */
  filling: boolean;
  /** Whether the experts that the node expects to compute all fit. */
  holdsAll: boolean;
}

/** Shares run from 0 to 1. */
export interface ReadFaults {
  seed?: number;
  maxDelayMs?: number;
  shortShare?: number;
  failShare?: number;
  refuseUncached?: boolean;
}

/** A node's slot cache. An expert is named by layer * 65536 + expert. */
export interface ExpertCache {
  cacheStatus(): CacheStatus;
  /**
   * Loads in the background: the whole share if it fits. Else it loads `hotSet` and then any others, until the cache is
   * full, or with no `hotSet` nothing.
   */
  fill(hotSet: number[] | undefined): void;
  /** Resident experts, the most valuable first. */
  hotSet(): number[];
  /** Frees whole banks until the arena is within `bytes`, or can get no smaller. */
  shrink(bytes: number): Promise<void>;
  /** For tests: counts the usable slots, and throws if the cache's tables disagree. */
  auditSlots(): number;
  /** For tests: makes reads slow, short or fail. */
  injectReadFaults(faults: ReadFaults): void;
}
