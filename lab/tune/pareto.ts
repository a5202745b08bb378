export const PRESETS = ["balanced", "latency", "throughput", "memory", "quality"] as const;
export type Preset = (typeof PRESETS)[number];

/** What candidates are ranked by. The names are those of the JSON output. */
export interface Objectives {
  /** The mean time of a request, from its prompt to its last token. */
  latency_ms: number;
  /** Tokens a second of all requests together, while any is being answered. */
  throughput_tps: number;
  /** Of all nodes together. */
  memory_bytes: number;
  kl_mean: number;
}

/** In the balance, 0.05 nats of KL weigh as much as an eighth of the speed, or a third of the memory. */
const WEIGHTS = { latency: 0.4, throughput: 0.4, memory: 0.25, quality: 2 };
/** Closer than this, measurements cannot tell two candidates apart. */
const NOISE = 0.02;

/** Lower is better in each. */
function costsOf({ latency_ms, throughput_tps, memory_bytes, kl_mean }: Objectives): Record<Preset, number> {
  const [latency, throughput, memory] = [Math.log(latency_ms), -Math.log(throughput_tps), Math.log(memory_bytes)];
  const balanced =
    WEIGHTS.latency * latency + WEIGHTS.throughput * throughput + WEIGHTS.memory * memory + WEIGHTS.quality * kl_mean;
  return { balanced, latency, throughput, memory, quality: Math.log(kl_mean + 1e-9) };
}

export const costOf = (objectives: Objectives, preset: Preset): number => costsOf(objectives)[preset];

export function dominates(first: Objectives, second: Objectives): boolean {
  const gains = [
    second.latency_ms - first.latency_ms,
    first.throughput_tps - second.throughput_tps,
    second.memory_bytes - first.memory_bytes,
    second.kl_mean - first.kl_mean,
  ];
  return gains.every((gain) => gain >= 0) && gains.some((gain) => gain > 0);
}

/** Those that no other beats in every objective. */
export function paretoSet<Item>(items: readonly Item[], objectives: (item: Item) => Objectives): Item[] {
  return items.filter((item) => !items.some((other) => dominates(objectives(other), objectives(item))));
}

/** A member of the Pareto set. Among those that tie in the preset's own objective, the balance decides. */
export function pickBy<Item>(
  items: readonly Item[],
  objectives: (item: Item) => Objectives,
  preset: Preset,
): Item | undefined {
  const costed = paretoSet(items, objectives).map((item) => ({ item, costs: costsOf(objectives(item)) }));
  const least = Math.min(...costed.map(({ costs }) => costs[preset]));
  const tied = costed.filter(({ costs }) => costs[preset] <= least + NOISE);
  return tied.sort((a, b) => a.costs.balanced - b.costs.balanced)[0]?.item;
}

export function isNoWorse(pick: Objectives, baseline: Objectives, preset: Preset): boolean {
  const [own, other] = [costsOf(pick), costsOf(baseline)];
  return own[preset] === other[preset] ? own.balanced <= other.balanced : own[preset] < other[preset];
}
