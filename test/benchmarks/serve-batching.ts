// Eight requests against one, with the link as the limit. As root: npx tsx test/benchmarks/serve-batching.ts [ROUNDS]
import { fileURLToPath } from "node:url";
import { spread, totalRate } from "../serve/measure.js";
import { startServer } from "../serve/server.js";
import { generatedModel } from "../support/generated-models.js";
import { createNetwork } from "../support/network/network.js";

const [rounds = 5, model] = process.argv.slice(2);
/** A round trip in each of 48 layers, and little to compute. */
const SHAPE = { layers: 48, width: 1024, heads: 1, experts: 16, k: 4, hidden: 32, denseType: "q8_0" };
const TOKENS = 32;

async function measure() {
  const flags = ["--placement", "layers", "--memory", "10%", "--worker-memory", "100%"];
  const server = await startServer(model, flags, { cwd: process.cwd() });
  await totalRate(server, 8, 8);
  const before = (await server.status()).totals.decode_time;
  await totalRate(server, 1, TOKENS);
  const { totals, placement } = await server.status();
  const spent = Object.entries(totals.decode_time).map(([part, ms]) => [part, (ms - before[part]) / (TOKENS - 1)]);
  console.log(placement, "\none request's token:", Object.fromEntries(spent));
  const pairs = [];
  for (let round = 0; round < rounds; round++) {
    pairs.push([await totalRate(server, 1, TOKENS), await totalRate(server, 8, TOKENS)]);
  }
  console.log(`1 request, tok/s: ${spread(pairs.map(([one]) => one))}`);
  console.log(`8 requests, tok/s: ${spread(pairs.map(([, eight]) => eight))}`);
  console.log(`ratio: ${spread(pairs.map(([one, eight]) => eight / one))}`);
  await server.stop();
}

/** The server and its client run on the network's coordinator: this file again, with the model's path. */
async function setUp() {
  const path = await generatedModel("qwen3moe", SHAPE);
  const network = await createNetwork({ hosts: 2, link: true });
  try {
    const { coordinator, hosts } = network;
    await coordinator.titan(["init", ...hosts.map(({ name }) => name)]);
    for (const host of hosts) await host.startWorker({ args: ["--backend", "cpu", "--threads", 1] });
    const { stdout, stderr } = await coordinator.script(fileURLToPath(import.meta.url), [rounds, path], {
      timeoutMs: 300_000,
    });
    console.log("link:", network.link, `\n${stdout}${stderr}`);
  } finally {
    await network.down();
  }
}

await (model ? measure() : setUp());
