// What an open dashboard costs in decode speed: npx tsx test/benchmarks/serve-dashboard.ts [ROUNDS]

import { startServer } from "../serve/server.js";
import { launchBrowser, openPage } from "../support/browser.js";
import { realModel } from "../support/real-model.js";
import { interleave, ratios, spread } from "./support/rounds.js";
import { totalRate } from "./support/total-rate.js";

const [rounds = 12] = process.argv.slice(2).map(Number);
const TOKENS = 48;
const flags = ["--local-workers", 1, "--placement", "striped", "--ctx", 4096];
const server = await startServer(await realModel("q4_0"), flags, { cwd: process.cwd() });
const browser = await launchBrowser();
const { page } = await openPage(browser, server.url);

/** A hidden page does nothing, and showing it again has none of the one-off cost of a load. */
const setHidden = (hidden) =>
  page.evaluate(`Object.defineProperty(document, "hidden", { value: ${hidden}, configurable: true }) && 0`);

/** Each arm starts, and returns the function that stops it. */
const ARMS = {
  closed: async () => () => {},
  "open on another machine (its requests only)": async () => {
    const poll = async () => {
      for (const path of ["/status", "/status/experts"]) await (await server.get(path)).arrayBuffer();
    };
    const timer = setInterval(poll, 1000);
    poll();
    return () => clearInterval(timer);
  },
  "open in Chromium on the same cores": async () => {
    await setHidden(false);
    return () => setHidden(true);
  },
};

await totalRate(server, 1, 2 * TOKENS);
await setHidden(true);
const measuring = (start) => async () => {
  const stop = await start();
  return totalRate(server, 1, TOKENS).finally(stop);
};
const arms = Object.fromEntries(Object.entries(ARMS).map(([name, start]) => [name, measuring(start)]));
const rates = await interleave(arms, rounds);
for (const [name, own] of Object.entries(rates)) {
  const costs = ratios(own, rates.closed, Number).map((ratio) => 100 * (1 - ratio));
  console.log(`${name}: ${spread(own)} tok/s, cost in %: ${spread(costs, 1)}`);
}
await browser.close();
await server.stop();
