/** "median (least to most)" */
export function spread(values, digits = 3) {
  const sorted = values.toSorted((a, b) => a - b);
  const middle = (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
  const [median, least, most] = [middle, sorted[0], sorted.at(-1)].map((value) => Number(value.toPrecision(digits)));
  return `${median} (${least} to ${most})`;
}

/** Tokens a second over all of some streamed requests that start together, from sending them to their last byte. */
export async function totalRate(server, requests, tokens) {
  const startMs = performance.now();
  const one = async (_, at) => {
    const body = { prompt: [10 + at], max_tokens: tokens, ignore_eos: true, seed: at, stream: true };
    const text = await (await server.post("/v1/completions", body)).text();
    if (!text.includes('"finish_reason":"length"')) throw new Error(text.slice(-500));
  };
  await Promise.all(Array.from({ length: requests }, one));
  return (1000 * requests * tokens) / (performance.now() - startMs);
}
