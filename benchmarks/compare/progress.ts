/** A line of progress, after the seconds since the command began. */
export function say(text) {
  console.error(`${(performance.now() / 1000).toFixed(0).padStart(4)} s  ${text}`);
}
