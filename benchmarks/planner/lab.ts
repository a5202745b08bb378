import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { median, sum } from "../../core/statistics.js";
import { createNetwork } from "../../test/support/network/network.js";

const ARMS = fileURLToPath(new URL("arms.ts", import.meta.url));
const LIFETIME_MS = 3_600_000;

const total = (fields) => sum(fields.map(Number));

/** The median, and the range. */
export const summary = (ratios) =>
  `${median(ratios).toFixed(2)} (${Math.min(...ratios).toFixed(2)} to ${Math.max(...ratios).toFixed(2)})`;

/** The processor time, in hundredths of a second, that has gone to other programs than this benchmark's. */
async function foreignTicks({ hosts }) {
  const [user, nice, system, , , , , steal] = readFileSync("/proc/stat", "utf8").split(/\s+/).slice(1);
  const pids = [process.pid, ...(await Promise.all(hosts.map((host) => host.pids()))).flat()];
  const own = pids.flatMap((pid) => readFileSync(`/proc/${pid}/stat`, "utf8").split(") ")[1].split(" ").slice(11, 15));
  return total([user, nice, system, steal]) - total(own);
}

/** Gives `use` a coordinator and two workers on the test network. Each worker already stores the whole model. */
export async function withLab(model, threadCount, use) {
  const network = await createNetwork({ hosts: 2, link: true, lifetimeMs: LIFETIME_MS });
  const { coordinator, hosts } = network;
  const threads = threadCount === "all" ? [] : ["--threads", threadCount];
  const succeeded = ({ code, stdout, stderr }) => {
    if (code !== 0) throw new Error(stderr);
    return stdout;
  };
  const setWorkerMemory = (memory = []) => {
    const workers = hosts.map(({ name, address }, at) => ({ name, host: address, memory: memory[at] }));
    writeFileSync(join(coordinator.home, "cluster.yaml"), JSON.stringify({ workers }));
  };
  /** Measures the nodes, then runs each arm, which is a string of flags. */
  async function run(prompt, tokens, arms) {
    const [ticks, startMs] = [await foreignTicks(network), performance.now()];
    const args = [model, prompt, tokens, ...arms.map((arm) => [arm, ...threads].join(" "))];
    const lines = succeeded(await coordinator.script(ARMS, args, { timeoutMs: 600_000 }))
      .trim()
      .split("\n");
    const foreignCores = (10 * ((await foreignTicks(network)) - ticks)) / (performance.now() - startMs);
    if (process.env.VERBOSE) console.error([...lines, `cores used by other programs: ${foreignCores}`].join("\n"));
    return lines.map((line) => ({ ...JSON.parse(line), foreignCores }));
  }
  try {
    succeeded(await coordinator.titan(["init", ...hosts.map(({ address }) => address)]));
    setWorkerMemory();
    for (const host of hosts) {
      await host.startWorker({ args: threads, timeoutMs: LIFETIME_MS });
      const file = join(coordinator.home, "plan.yaml");
      writeFileSync(file, `stages: [{ node: ${host.name}, blocks: all }]`);
      succeeded(
        await coordinator.titan(["deploy", model, "--nodes", host.name, "--placement", file], { timeoutMs: 600_000 }),
      );
    }
    await use({ network, setWorkerMemory, run });
  } finally {
    await network.down();
  }
}
