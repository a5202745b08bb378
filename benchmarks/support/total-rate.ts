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
