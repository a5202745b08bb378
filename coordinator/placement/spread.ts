import { sum } from "../../core/statistics.js";
import type { Estimate } from "./cost-model.js";
import { affinities, deal, QUOTA_SLACK } from "./deal.js";
import { layerBytes, type Problem } from "./facts.js";
import { type Fractions, onlyOn } from "./placement.js";

/** What the makers of candidate placements work from. */
export interface Search {
  problem: Problem;
  /** The workers that may be used; at least one. */
  workers: number[];
  /** Whether each of them must get a share. */
  everyWorker: boolean;
  estimate: Estimate;
  /** The smallest slot cache. */
  floorBytes: number;
  /** The shares of the plan in use, without the workers that have gone. */
  previous?: Fractions | undefined;
}

/** For a spread that ignores speed: a node's weight is its budget, as far as the model can use it. */
export function evenWeight({ layout, nodes, capacity }: Problem, node: number): number {
  return capacity === undefined ? Math.min(1, (nodes[node]?.budgetBytes ?? 0) / layout.expertBytes) : 1;
}

/** Where every worker must be used, each does at least this much of an equal part of the work. */
const LEAST_OF_EQUAL_PART = 0.25;

/** The bytes of experts that a stripe may give a node, with room in its store for rounding. */
function storableBytes({ layout, nodes }: Problem, node: number): number {
  const largestBytes = Math.max(...layout.layers.map((layer) => layer.bytesPerExpert));
  return (nodes[node]?.storeBytes ?? 0) - (QUOTA_SLACK + 2) * largestBytes;
}

/**
 * The least fraction of all expert work that a forced stripe gives a worker, however much that slows the model.
 * A worker whose memory holds less gets what it holds, but still a row of each token on average.
 */
function leastWork(problem: Problem, node: number): number {
  const { layout, nodes } = problem;
  const oneRow = 1 / sum(layout.layers.map((layer) => layer.expertsUsed));
  const wanted = Math.max(oneRow, Math.min(LEAST_OF_EQUAL_PART / nodes.length, evenWeight(problem, node)));
  return Math.min(wanted, 1 / nodes.length, storableBytes(problem, node) / layout.expertBytes);
}

/** Whether a worker that does `work` of a stripe is really used. Half is let off, for rounding and for noise. */
export function isUsed(problem: Problem, node: number, work: number): boolean {
  return work > 0 && work >= leastWork(problem, node) / 2;
}

/** What one more layer costs a node that has `count`. */
type Price = (node: number, count: number) => number;

/** For each layer, the node that had it to itself, if any. */
function holdersOf({ problem, previous }: Search): number[][] {
  return problem.layout.layers.map((_, at) => [previous?.[at]?.indexOf(1) ?? -1].filter((node) => node >= 0));
}

/** With fewer layers than workers, several workers split each layer, so that all have a share. */
function splitLayers({ problem: { layout, nodes }, workers }: Search): Fractions {
  return layout.layers.map((_, at) => {
    const team = workers.filter((_, rank) => rank % layout.layers.length === at);
    return nodes.map((_, node) => (team.includes(node) ? 1 / team.length : 0));
  });
}

/** From the counts in `start`, hands out the other layers one by one, each to the node with the lowest price. */
function handOut(search: Search, price: Price, start: number[] = []): Fractions {
  const { problem, workers, everyWorker } = search;
  const { layout, nodes } = problem;
  if (everyWorker && workers.length > layout.layers.length) return splitLayers(search);
  const largestBytes = Math.max(...layout.layers.map(layerBytes));
  const holders = holdersOf(search);
  const had = nodes.map((_, node) => holders.filter(([holder]) => holder === node).length);
  const least = nodes.map((_, node) => Number(everyWorker && workers.includes(node)));
  const wanted = least.map((count, node) => Math.max(count, start[node] ?? 0));
  const counts = sum(wanted) <= layout.layers.length ? wanted : least;
  for (let left = layout.layers.length - sum(counts); left > 0; left--) {
    const offers = [0, ...workers].flatMap((node) => {
      const count = counts[node] ?? 0;
      if (node > 0 && (count + 1) * largestBytes > (nodes[node]?.storeBytes ?? 0)) return [];
      // Among equals, a node that already has the layer wins, and then the one with the fewest.
      return [{ node, price: price(node, count) * (count < (had[node] ?? 0) ? 0.99 : 1) * (1 + count * 1e-6) }];
    });
    const { node } = offers.reduce((best, offer) => (offer.price < best.price ? offer : best));
    counts[node] = (counts[node] ?? 0) + 1;
  }
  const rows = nodes.map((_, node) => onlyOn(node, nodes.length));
  return deal(counts, holders, affinities(nodes)(-1)).map((node) => rows[node] ?? []);
}

export function evenLayers(search: Search): Fractions {
  return handOut(search, (node, count) => (count + 0.5) / evenWeight(search.problem, node));
}

/** Whole layers by speed: with the coordinator streaming from its disk or not, afresh or on top of the plan in use. */
export function layerCandidates(search: Search): Fractions[] {
  const { problem, estimate, floorBytes, previous } = search;
  const { layout, nodes } = problem;
  const sizes = layout.layers.map(layerBytes);
  const meanBytes = sum(sizes) / sizes.length;
  const totalMs = (node: number, count: number): number =>
    count && count * estimate(node, 1, count * meanBytes, nodes[node]?.budgetBytes ?? 0);
  const roomBytes = (nodes[0]?.budgetBytes ?? 0) - floorBytes;
  const limits = new Set([sizes.length, Math.floor(roomBytes / meanBytes), Math.floor(roomBytes / Math.max(...sizes))]);
  const kept = nodes.map((_, node) => previous?.filter((row) => row[node] === 1).length ?? 0);
  return [...limits].flatMap((limit) => {
    const price: Price = (node, count) =>
      node === 0 && count >= limit ? Number.POSITIVE_INFINITY : totalMs(node, count + 1) - totalMs(node, count);
    return [handOut(search, price), ...(previous ? [handOut(search, price, kept)] : [])];
  });
}

/** Between its smallest and largest teams, a large cluster is tried in this many steps, which keeps planning quick. */
const TEAM_STEPS = 10;

/** The highest value in [low, high] that `allows`, which holds up to some point and never after it. */
function highest(low: number, high: number, steps: number, allows: (value: number) => boolean): number {
  if (allows(high)) return high;
  let [from, to] = [low, high];
  for (let step = 0; step < steps; step++) {
    const middle = (from + to) / 2;
    if (allows(middle)) from = middle;
    else to = middle;
  }
  return from;
}

/** For each node, the least fraction of each striped layer that it must get. */
function leastFractions({ problem, workers, everyWorker }: Search, stripedBytes: number): number[] {
  const { layout, nodes } = problem;
  const oneExpert = 1 / Math.max(workers.length + 1, Math.min(...layout.layers.map((layer) => layer.expertCount)));
  return nodes.map((_, node) => {
    if (!everyWorker) return 0;
    // A coordinator with whole layers has its part already, and one more expert of each other layer may not fit.
    if (node === 0) return stripedBytes < layout.expertBytes ? 0 : oneExpert;
    return workers.includes(node)
      ? Math.max(oneExpert, (leastWork(problem, node) * layout.expertBytes) / stripedBytes)
      : 0;
  });
}

/** Splits a layer among the coordinator and `team` so that all bear the same `burden`, as far as their stores allow. */
function level(
  search: Search,
  team: number[],
  stripedBytes: number,
  burden: (node: number, fraction: number) => number,
): number[] {
  const { problem } = search;
  const members = [0, ...team];
  const leasts = leastFractions(search, stripedBytes);
  const ranges = members.map((node) => {
    const least = leasts[node] ?? 0;
    const most = node === 0 ? 1 : Math.max(least, Math.min(1, storableBytes(problem, node) / stripedBytes));
    return { node, least, most };
  });
  const fractionsAt = (logLimit: number): number[] => {
    const limit = Math.exp(logLimit);
    return ranges.map(({ node, least, most }) => highest(least, most, 14, (part) => burden(node, part) <= limit));
  };
  const top = Math.log(burden(0, 1));
  const fractions = fractionsAt(highest(top - 16, top, 18, (logLimit) => sum(fractionsAt(logLimit)) <= 1));
  // The search ends just short of the whole, and the coordinator can always take the rest.
  fractions[0] = 1 - sum(fractions.slice(1));
  return problem.nodes.map((_, node) => fractions[members.indexOf(node)] ?? 0);
}

export function evenStripes(search: Search): Fractions {
  const { problem, workers } = search;
  const burden = (node: number, fraction: number): number => fraction / evenWeight(problem, node);
  const row = level(search, workers, problem.layout.expertBytes, burden);
  return problem.layout.layers.map(() => row);
}

/** Sets of layers that the coordinator might keep whole, from none to all that fit; first those it already has. */
function wholeSets({ problem: { layout, nodes }, floorBytes, previous }: Search): Set<number>[] {
  const order = [...layout.layers.entries()].sort(([a], [b]) => (previous?.[b]?.[0] ?? 0) - (previous?.[a]?.[0] ?? 0));
  let roomBytes = (nodes[0]?.budgetBytes ?? 0) - floorBytes;
  const fitting = order.slice(0, -1).flatMap(([at, layer]) => {
    roomBytes -= layerBytes(layer);
    return roomBytes >= 0 ? [at] : [];
  });
  const had = Math.min(fitting.length, previous?.filter((row) => row[0] === 1).length ?? 0);
  const counts = new Set([had, ...[0, 0.5, 0.8, 1].map((part) => Math.floor(part * fitting.length))]);
  return [...counts].map((count) => new Set(fitting.slice(0, count)));
}

/** The best worker alone, the best two, and so on. */
function teams({ problem: { layout, nodes }, workers, everyWorker, estimate }: Search): number[][] {
  if (everyWorker) return [workers];
  const fraction = 1 / (workers.length + 1);
  const ms = nodes.map((facts, node) => estimate(node, fraction, fraction * layout.expertBytes, facts.budgetBytes));
  const ranked = workers.toSorted((a, b) => (ms[a] ?? 0) - (ms[b] ?? 0));
  const step = Math.ceil(ranked.length / TEAM_STEPS);
  const sizes = ranked.map((_, at) => at + 1);
  return sizes
    .filter((size) => size <= 3 || size >= ranked.length - 2 || size % step === 0)
    .map((size) => ranked.slice(0, size));
}

/** Stripes for each team and each set of whole layers: so that all finish together, or in step with their memory. */
export function stripedCandidates(search: Search): Fractions[] {
  const { layout, nodes } = search.problem;
  const own = onlyOn(0, nodes.length);
  return wholeSets(search).flatMap((whole) => {
    const wholeBytes = sum(layout.layers.filter((_, at) => whole.has(at)).map(layerBytes));
    const stripedBytes = layout.expertBytes - wholeBytes;
    // So many whole layers would leave the workers too little.
    if (whole.size > 0 && sum(leastFractions(search, stripedBytes)) > 1 + 1e-9) return [];
    const cacheBytes = (node: number): number => (nodes[node]?.budgetBytes ?? 0) - (node === 0 ? wholeBytes : 0);
    const burdens = [
      (node: number, fraction: number): number =>
        search.estimate(node, fraction, fraction * stripedBytes, cacheBytes(node)),
      (node: number, fraction: number): number => fraction / cacheBytes(node),
    ];
    return teams(search).flatMap((team) =>
      burdens.map((burden) => {
        const row = level(search, team, stripedBytes, burden);
        return layout.layers.map((_, at) => (whole.has(at) ? own : row));
      }),
    );
  });
}
