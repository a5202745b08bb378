import { interleave } from "../support/rounds.js";

/** A line of progress, after the seconds since the command began. */
export function say(text) {
  console.error(`${(performance.now() / 1000).toFixed(0).padStart(4)} s  ${text}`);
}

export function sayFigures(round, name, figures) {
  const show = (value) => [value].flat().map((number) => Number(number.toPrecision(4)));
  const shown = Object.entries(figures).map(([figure, value]) => `${figure} ${show(value).join(" ")}`);
  say(`  round ${round}, ${name}: ${shown.join(", ")}`);
}

/** Runs each arm in each round, and says its figures. Gives them by arm and round. */
export function inRounds(names, count, run) {
  const arm = (name) => async (round) => {
    const figures = await run(name, round);
    sayFigures(round + 1, name, figures);
    return figures;
  };
  return interleave(Object.fromEntries(names.map((name) => [name, arm(name)])), count);
}
