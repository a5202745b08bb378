import { layerBytes, sum } from "./facts.js";
import { QUOTA_SLACK } from "./quotas.js";
import { evenWeight, type Search } from "./search.js";
import { onlyOn, type Shares } from "./shares.js";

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

/** Splits a layer among the coordinator and `team` so that all bear the same `burden`, as far as their stores allow. */
function level(
  { problem: { layout, nodes }, everyWorker }: Search,
  team: number[],
  stripedBytes: number,
  burden: (node: number, share: number) => number,
): number[] {
  const members = [0, ...team];
  const least = everyWorker ? 1 / Math.max(members.length, Math.min(...layout.layers.map((l) => l.expertCount))) : 0;
  const largestBytes = Math.max(...layout.layers.map((layer) => layer.bytesPerExpert));
  const sharesAt = (limit: number): number[] =>
    members.map((node) => {
      const storable = ((nodes[node]?.storeBytes ?? 0) - (QUOTA_SLACK + 2) * largestBytes) / stripedBytes;
      const most = node === 0 ? 1 : Math.max(least, Math.min(1, storable));
      // A coordinator with whole layers has its part already, and one more expert of each other layer may not fit.
      const own = node === 0 && stripedBytes < sum(layout.layers.map(layerBytes));
      return highest(own ? 0 : least, most, 14, (share) => burden(node, share) <= limit);
    });
  const top = Math.log(burden(0, 1));
  const shares = sharesAt(Math.exp(highest(top - 16, top, 18, (limit) => sum(sharesAt(Math.exp(limit))) <= 1)));
  // The search ends just short of the whole, and the coordinator can always take the rest.
  shares[0] = 1 - sum(shares.slice(1));
  return nodes.map((_, node) => shares[members.indexOf(node)] ?? 0);
}

export function evenStripes(search: Search): Shares {
  const { problem, workers } = search;
  const row = level(search, workers, problem.layout.expertBytes, (node, share) => share / evenWeight(problem, node));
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
  const share = 1 / (workers.length + 1);
  const ms = nodes.map((facts, node) => estimate(node, share, share * layout.expertBytes, facts.budgetBytes));
  const ranked = workers.toSorted((a, b) => (ms[a] ?? 0) - (ms[b] ?? 0));
  const step = Math.ceil(ranked.length / TEAM_STEPS);
  const sizes = ranked.map((_, at) => at + 1);
  return sizes
    .filter((size) => size <= 3 || size >= ranked.length - 2 || size % step === 0)
    .map((size) => ranked.slice(0, size));
}

/** Stripes for each team and each set of whole layers: so that all finish together, or in step with their memory. */
export function stripedCandidates(search: Search): Shares[] {
  const { layout, nodes } = search.problem;
  const own = onlyOn(0, nodes.length);
  return wholeSets(search).flatMap((whole) => {
    const wholeBytes = sum(layout.layers.filter((_, at) => whole.has(at)).map(layerBytes));
    const stripedBytes = sum(layout.layers.map(layerBytes)) - wholeBytes;
    const cacheBytes = (node: number): number => (nodes[node]?.budgetBytes ?? 0) - (node === 0 ? wholeBytes : 0);
    const burdens = [
      (node: number, share: number): number => search.estimate(node, share, share * stripedBytes, cacheBytes(node)),
      (node: number, share: number): number => share / cacheBytes(node),
    ];
    return teams(search).flatMap((team) =>
      burdens.map((burden) => {
        const row = level(search, team, stripedBytes, burden);
        return layout.layers.map((_, at) => (whole.has(at) ? own : row));
      }),
    );
  });
}
