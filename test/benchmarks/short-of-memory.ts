// Titan against llama.cpp when memory holds a part of the widened model. A process of its own holds the rest of the
// machine's memory. On Linux: npx tsx test/benchmarks/short-of-memory.ts quarter|half [ROUNDS]
import { readLayout } from "../../coordinator/models/read-layout.js";
import { defaultThreads } from "../../native/threads.js";
import { tokenize } from "../support/logits.js";
import { PROSE } from "../support/prose.js";
import { peerContender, peerProgram, THIS_MACHINE, titanContender } from "./support/contenders.js";
import { holdMemory } from "./support/memory-holder.js";
import { interleave, ratios, spread } from "./support/rounds.js";
import { wideModel } from "./support/wide-model.js";

const [PROMPT, WARM_UP, DECODED] = [128, 4, 12];
const [, , size = "quarter", rounds = 3] = process.argv;
const path = await wideModel();
const { expertBytes } = await readLayout(path);
const tokens = await tokenize(path, PROSE);
const common = { threads: defaultThreads(), ctx: 512 };
const share = (fraction) => ({ kind: "share", share: fraction });
const titan = (options) => () => titanContender(THIS_MACHINE, path, { ...common, ...options });
const peer = (servers) => () => peerContender(THIS_MACHINE, path, { ...common, servers });
const server = (port) => ({ machine: THIS_MACHINE, endpoint: `127.0.0.1:${port}`, blocks: 4 });

// Each of three nodes has a sixth of the experts. An RPC server cannot stream, so it gets the 4 layers that fit.
const SETTINGS = {
  quarter: { memoryBytes: expertBytes / 4 + 0.7e9, starts: { titan: titan({ memory: share(1 / 4) }), mmap: peer([]) } },
  half: {
    memoryBytes: expertBytes / 2 + 1.1e9,
    starts: {
      titan: titan({ localWorkers: 2, placement: "stages", memory: share(1 / 6), workerMemory: share(1 / 6) }),
      mmap: peer([]),
      rpc: peer([server(50_071), server(50_072)]),
    },
  },
};
const { memoryBytes, starts } = SETTINGS[size];

// Only one arm fits at a time, so each round starts them anew.
const arm = (start) => async (round) => {
  const contender = await start();
  const text = tokens.slice(round * 150);
  try {
    const prefill = await contender.prefill(text.slice(0, PROMPT));
    await contender.decode(PROMPT, text.slice(PROMPT, PROMPT + WARM_UP));
    const decode = await contender.decode(PROMPT + WARM_UP, text.slice(PROMPT + WARM_UP, PROMPT + WARM_UP + DECODED));
    console.error(round, { prefill, decode });
    return { prefill, decode };
  } finally {
    await contender.close();
  }
};

peerProgram();
const holder = await holdMemory(memoryBytes);
const arms = Object.fromEntries(Object.entries(starts).map(([name, start]) => [name, arm(start)]));
const results = await interleave(arms, Math.min(4, Number(rounds))).finally(holder.release);
console.log(`${(expertBytes / 1e9).toFixed(1)} GB of experts, ${(holder.leftBytes / 1e9).toFixed(2)} GB of memory`);
const row = (runs) => ({
  "prefill tok/s": spread(
    runs.map(({ prefill }) => prefill),
    1,
  ),
  "decode tok/s": spread(runs.map(({ decode }) => decode)),
  "titan's prefill over it": spread(ratios(results.titan, runs, ({ prefill }) => prefill)),
  "titan's decode over it": spread(ratios(results.titan, runs, ({ decode }) => decode)),
});
console.table(Object.fromEntries(Object.entries(results).map(([name, runs]) => [name, row(runs)])));
