// The built-in suite on three hosts of the test network, and then a launch led by each host at the same time. As root:
// npx tsx benchmarks/gates.ts FOLDER [suite|leaders|both] [MODEL]
import { resolve } from "node:path";
import { createNetwork } from "../test/support/network/network.js";
import { benchModel, sized } from "./support/tiny.js";

const [folder = ".", part = "both", model = await benchModel("q4_0")] = process.argv.slice(2);
const network = await createNetwork({ hosts: sized(3, 1), link: true });
const { coordinator, hosts } = network;

async function timed(args) {
  const startMs = performance.now();
  const { child, done } = coordinator.startTitan(args, { timeoutMs: 600_000 });
  child.stderr.pipe(process.stderr);
  const { code, stdout } = await done;
  if (code !== 0) process.exitCode = 1;
  console.log(`${stdout}titan ${args[0]}: exit ${code} after ${((performance.now() - startMs) / 1000).toFixed(0)} s\n`);
}

try {
  await coordinator.titan(["init", ...hosts.map(({ name }) => name)]);
  // The four nodes share this machine's cores, and more threads would spin against each other.
  const oneThread = ["--backend", "cpu", "--threads", 1];
  for (const host of hosts) await host.startWorker({ args: oneThread, timeoutMs: 900_000 });
  if (part !== "leaders")
    await timed([
      "gate",
      model,
      ...oneThread,
      ...sized([], ["--only", "greedy", "--prompts", 1, "-n", 4]),
      "-o",
      resolve(folder, "suite.jsonl"),
    ]);
  if (part !== "suite") {
    await timed(["deploy", model, "--full", "--placement", "local"]);
    const matrix = [
      "--vary",
      "leader=workers",
      ...sized(["--prompts", 2, "-n", 32], ["--prompts", 1, "-n", 4, "--repeats", 1, "--no-micro"]),
    ];
    await timed(["bench", model, ...matrix, "-o", resolve(folder, "leaders.jsonl")]);
  }
} finally {
  await network.down();
}
