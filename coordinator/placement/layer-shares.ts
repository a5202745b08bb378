import { affinities, deal } from "./deal.js";
import { layerBytes, sum } from "./facts.js";
import { evenWeight, type Search } from "./search.js";
import { onlyOn, type Shares } from "./shares.js";

/** What one more layer costs a node that has `count`. */
type Price = (node: number, count: number) => number;

/** For each layer, the node that had it to itself, if any. */
function holdersOf({ problem, previous }: Search): number[][] {
  return problem.layout.layers.map((_, at) => [previous?.[at]?.indexOf(1) ?? -1].filter((node) => node >= 0));
}

/** With fewer layers than workers, several workers split each layer, so that all have a share. */
function splitLayers({ problem: { layout, nodes }, workers }: Search): Shares {
  return layout.layers.map((_, at) => {
    const team = workers.filter((_, rank) => rank % layout.layers.length === at);
    return nodes.map((_, node) => (team.includes(node) ? 1 / team.length : 0));
  });
}

/** From the counts in `start`, hands out the other layers one by one, each to the node with the lowest price. */
function handOut(search: Search, price: Price, start: number[] = []): Shares {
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

export function evenLayers(search: Search): Shares {
  return handOut(search, (node, count) => (count + 0.5) / evenWeight(search.problem, node));
}

/** Whole layers by speed: with the coordinator streaming from its disk or not, afresh or on top of the plan in use. */
export function layerCandidates(search: Search): Shares[] {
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
