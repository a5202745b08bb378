// Two stages against llama.cpp's RPC split by layers and against one node, on the test network, with one thread a node.
// As root: npx tsx test/benchmarks/stages.ts [MODEL] [ROUNDS]
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { readLayout } from "../../coordinator/models/read-layout.js";
import { tokenize } from "../support/logits.js";
import { createNetwork } from "../support/network/network.js";
import { PROSE } from "../support/prose.js";
import { realModel } from "../support/real-model.js";
import { peerContender, titanContender } from "./support/contenders.js";
import { interleave, ratios, spread } from "./support/rounds.js";

const [PROMPT, DECODED, CONTEXT] = [2048, 48, 2304];
const path = process.argv[2] ?? (await realModel());
const rounds = Number(process.argv[3] ?? 3);
const layout = await readLayout(path);
const tokens = await tokenize(path, PROSE.repeat(4));
const half = layout.blockCount >> 1;

const network = await createNetwork({ hosts: 1, link: true, lifetimeMs: 3_600_000 });
try {
  const { coordinator } = network;
  const [host] = network.hosts;
  await coordinator.titan(["init", host.name]);
  await host.startWorker({ args: ["--backend", "cpu", "--threads", 1], timeoutMs: 3_600_000 });
  const file = join(coordinator.home, "plan.yaml");
  const stages = [
    { node: host.name, blocks: `0-${half - 1}` },
    { node: "coordinator", blocks: `${half}-${layout.blockCount - 1}` },
  ];
  writeFileSync(file, JSON.stringify({ version: 1, stages }));
  const common = { threads: 1, ctx: CONTEXT, backend: "cpu", sequences: 4 };
  const servers = [{ machine: host, endpoint: `${host.address}:50071`, blocks: half }];
  const contenders = {
    stages: await titanContender(coordinator, path, {
      ...common,
      cluster: join(coordinator.titanHome, "cluster.yaml"),
      placement: { file },
    }),
    rpc: await peerContender(coordinator, path, { ...common, servers }),
    "one node": await titanContender(coordinator, path, common),
  };
  const measure = async (what, count, rate) => {
    const taking = Object.entries(contenders).filter(([name]) => name !== "rpc" || !what.includes("request"));
    const results = await interleave(Object.fromEntries(taking.map(([name, one]) => [name, () => rate(one)])), count);
    const over = (name) => (results[name] ? spread(ratios(results.stages, results[name], Number)) : "");
    rows[what] = {
      "stages, tok/s": spread(results.stages, 1),
      "over rpc": over("rpc"),
      "over one node": over("one node"),
    };
    return results;
  };
  const rows = {};
  for (const one of Object.values(contenders)) await one.prefill(tokens.slice(0, 32));
  await measure("decode", 2 * rounds + 1, (one) => one.decode(32, tokens.slice(32, 32 + DECODED)));
  await measure(`prefill of ${PROMPT}`, rounds, (one) => one.prefill(tokens.slice(0, PROMPT)));
  const together = (count) => async (one) =>
    (1000 * count * DECODED) / (await one.ask("together", DECODED, ...tokens.slice(1, 1 + count)));
  for (const one of [contenders.stages, contenders["one node"]]) await one.prefill(tokens.slice(0, 1));
  const single = await measure("one request", rounds, together(1));
  const four = await measure("four requests", rounds, together(4));
  console.table(rows);
  console.log(`four requests over one, on stages: ${spread(ratios(four.stages, single.stages, Number))}`);

  const ownBytes =
    ((layout.expertBytes + layout.denseBytes - layout.outputBytes + CONTEXT * layout.kvBytesPerToken) * half) /
    layout.blockCount;
  const [, peakBytes] = await contenders.stages.ask("peaks");
  console.log(
    `the worker's peak: ${(peakBytes / 1e6).toFixed(0)} MB, of which its layers and KV are ${(ownBytes / 1e6).toFixed(0)} MB; link:`,
    network.link,
  );
  await Promise.all(Object.values(contenders).map((one) => one.close()));
} finally {
  await network.down();
}
