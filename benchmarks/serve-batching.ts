// Eight requests against one, with the link as the limit. As root: npx tsx benchmarks/serve-batching.ts [ROUNDS]
import { writeFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { startServer } from "../test/serve/server.js";
import { generatedModel } from "../test/support/generated-models.js";
import { createNetwork } from "../test/support/network/network.js";
import { interleave, ratios, spread } from "./support/rounds.js";
import { sized, TINY_FLAG } from "./support/tiny.js";
import { totalRate } from "./support/total-rate.js";

const [rounds = sized(5, 1), model] = process.argv.slice(2);
/** A round trip in each of 48 layers, and little to compute. */
const SHAPE = { layers: sized(48, 2), width: 1024, heads: 1, experts: 16, k: 4, hidden: 32, denseType: "q8_0" };
const TOKENS = sized(32, 4);

async function measure() {
  const owned = Array.from({ length: SHAPE.layers }, (_, layer) => ({
    layer,
    experts: { [`host${1 + (layer % 2)}`]: "all" },
  }));
  writeFileSync("plan.yaml", JSON.stringify({ version: 1, layers: owned }));
  const server = await startServer(model, ["--placement", "plan.yaml", "--speculate", "off"], { cwd: process.cwd() });
  await totalRate(server, 8, 8);
  const before = (await server.status()).totals.decode_time;
  await totalRate(server, 1, TOKENS);
  const { totals } = await server.status();
  const spent = Object.entries(totals.decode_time).map(([part, ms]) => [part, (ms - before[part]) / (TOKENS - 1)]);
  console.log("one request's token:", Object.fromEntries(spent));
  const arms = { one: () => totalRate(server, 1, TOKENS), eight: () => totalRate(server, 8, TOKENS) };
  const { one, eight } = await interleave(arms, Number(rounds));
  console.log(`tok/s of one request: ${spread(one)}; of eight: ${spread(eight)}`);
  console.log(`ratio: ${spread(ratios(eight, one, Number))}`);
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
    const { code, stdout, stderr } = await coordinator.script(
      fileURLToPath(import.meta.url),
      [rounds, path, ...TINY_FLAG],
      {
        timeoutMs: 300_000,
      },
    );
    if (code !== 0) process.exitCode = 1;
    console.log("link:", network.link, `\n${stdout}${stderr}`);
  } finally {
    await network.down();
  }
}

await (model ? measure() : setUp());
