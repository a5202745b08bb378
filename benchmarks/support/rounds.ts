import { median } from "../../core/statistics.js";

/** The median, and the range in brackets. */
export function spread(values, digits = 2) {
  const show = (value) => value.toFixed(digits);
  return `${show(median(values))} (${show(Math.min(...values))} to ${show(Math.max(...values))})`;
}

/** Runs every arm in each round, starting one arm later each time. Returns each arm's results by round. */
export async function interleave(arms, rounds) {
  const names = Object.keys(arms);
  const results = Object.fromEntries(names.map((name) => [name, []]));
  for (let round = 0; round < rounds; round++) {
    for (const at of names.keys()) {
      const name = names[(at + round) % names.length];
      results[name].push(await arms[name](round));
    }
  }
  return results;
}

/** One arm's figure over another's, round by round. */
export function ratios(top, bottom, figure) {
  return top.map((result, round) => figure(result) / figure(bottom[round]));
}
