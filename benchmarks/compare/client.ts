// Times a server as `titan bench` does, from inside the coordinator's network. Each line of its input is
// `{url, input, length}`, and is answered with the answer and the milliseconds that it took. With only a `url`,
// it is answered with Titan's status.
import { createInterface } from "node:readline";
import { Endpoint } from "../../lab/bench/launch/endpoint.js";
import { LIFETIME_MS } from "./programs.js";

const signal = AbortSignal.timeout(LIFETIME_MS);
for await (const line of createInterface(process.stdin)) {
  const { url, input, length } = JSON.parse(line);
  if (!input) {
    console.log(JSON.stringify(await (await fetch(`${url}/status`, { signal })).json()));
    continue;
  }
  const startMs = performance.now();
  const answer = await new Endpoint(url, undefined, signal).ask(input, { length, seed: 1, reuse: true }, startMs);
  console.log(JSON.stringify({ ...answer, ms: performance.now() - startMs }));
}
