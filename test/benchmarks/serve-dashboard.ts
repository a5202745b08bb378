// What an open dashboard costs in decode speed: npx tsx test/benchmarks/serve-dashboard.ts [ROUNDS]
import { spread, totalRate } from "../serve/measure.js";
import { startServer } from "../serve/server.js";
import { launchBrowser, openPage } from "../support/browser.js";
import { realModel } from "../support/real-model.js";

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
const names = Object.keys(ARMS);
const rates = Object.fromEntries(names.map((name) => [name, []]));
for (let round = 0; round < rounds; round++) {
  for (const name of names.map((_, at) => names[(at + round) % names.length])) {
    const stop = await ARMS[name]();
    rates[name].push(await totalRate(server, 1, TOKENS));
    await stop();
  }
}
for (const name of names) {
  const costs = rates[name].map((rate, round) => 100 * (1 - rate / rates.closed[round]));
  console.log(`${name}: ${spread(rates[name])} tok/s, cost in %: ${spread(costs, 2)}`);
}
await browser.close();
await server.stop();
