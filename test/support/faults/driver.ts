import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { seededRandom } from "../generated/random.js";
import { generatedModel } from "../generated-models.js";
import { createNetwork, until } from "../network/network.js";

export const KINDS = ["kill", "freeze", "close", "partition", "restart"];
const PHASES = ["decode", "prefill", "load"];
const WORKER_ARGS = ["--backend", "cpu", "--threads", "1"];
const LIFETIME_MS = 3_600_000;

/** Seeds in a row go through every kind in every phase. One in four hits all workers at once. */
function faultOf(seed, hostCount) {
  const random = seededRandom("fault", seed);
  const phase = PHASES[seed % PHASES.length];
  const all = Array.from({ length: hostCount }, (_, at) => at);
  return {
    seed,
    kind: KINDS[seed % KINDS.length],
    phase,
    victims: seed % 4 === 3 ? all : [random.below(hostCount)],
    step: { prefill: random.below(4), decode: 4 + random.below(12) }[phase],
    delayMs: random.below(phase === "load" ? 200 : 4),
  };
}

/** Every node gets a quarter of the eight layers, or of each layer's sixteen experts. */
function planOf(placement, workers) {
  const nodes = [...workers, "coordinator"];
  const quarter = (at, size) => `${at * size}-${(at + 1) * size - 1}`;
  if (placement === "stages")
    return { version: 1, stages: nodes.map((node, at) => ({ node, blocks: quarter(at, 2) })) };
  const experts = Object.fromEntries(nodes.map((node, at) => [node, quarter(at, 4)]));
  return { version: 1, layers: Array.from({ length: 8 }, (_, layer) => ({ layer, experts })) };
}

/** A worker, and what can be done to it. Each fault returns its remedy. */
async function victimOn(host) {
  let worker = await host.startWorker({ args: WORKER_ARGS, timeoutMs: LIFETIME_MS });
  const start = async () => {
    await worker.done;
    worker = host.startTitan(["worker", ...WORKER_ARGS], { timeoutMs: LIFETIME_MS });
    await until(`the worker on ${host.name}`, () => worker.output.stdout.includes("listening"), 60_000);
  };
  const signal = (name, remedy) => {
    worker.child.kill(name);
    return remedy;
  };
  return {
    kill: () => signal("SIGKILL", start),
    close: () => signal("SIGTERM", start),
    freeze: () => signal("SIGSTOP", () => worker.child.kill("SIGCONT")),
    restart: () => {
      const started = signal("SIGKILL", start)();
      return () => started;
    },
    partition: () => host.partition().then(() => () => host.heal()),
  };
}

/**
 * Strikes a cluster of three workers on the test network with one fault for each seed, while it answers (three prompts at once, on stages),
 * and waits until all workers serve again. Yields each fault, whether the tokens were right, and the longest pause.
 */
export async function* runFaults(seeds, placement = "striped") {
  const network = await createNetwork({ hosts: 3, link: true, lifetimeMs: LIFETIME_MS });
  try {
    const { coordinator, hosts } = network;
    // Quantised kernels round their input, which turns the low bits of a rebuilt cache into other routes.
    const unquantised = placement === "stages" && { expertType: "f32", denseType: "f32" };
    const path = await generatedModel("olmoe", { layers: 8, ...unquantised });
    await coordinator.titan(["init", ...hosts.map(({ name }) => name)]);
    const victims = [];
    for (const host of hosts) victims.push(await victimOn(host));
    const planFile = join(coordinator.home, "plan.yaml");
    writeFileSync(
      planFile,
      JSON.stringify(
        planOf(
          placement,
          hosts.map(({ name }) => name),
        ),
      ),
    );

    const script = fileURLToPath(new URL("coordinator.ts", import.meta.url));
    const options = JSON.stringify({ placement: { file: planFile }, sequences: placement === "stages" ? 3 : 1 });
    const { child, output } = coordinator.startScript(script, [path, options], { timeoutMs: LIFETIME_MS });
    const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
    const tell = (message) => child.stdin.write(`${JSON.stringify(message)}\n`);
    const hear = async (about) => {
      const { value } = await lines.next();
      if (value === undefined)
        throw new Error(`the coordinator failed at ${JSON.stringify(about)}:\n${output.stderr.slice(-3000)}`);
      return JSON.parse(value);
    };
    await hear("its start");
    for (const seed of seeds) {
      const fault = faultOf(seed, hosts.length);
      tell(fault);
      await hear(fault);
      const remedies = await Promise.all(fault.victims.map((at) => victims[at][fault.kind]()));
      tell("struck");
      const outcome = await hear(fault);
      await Promise.all(remedies.map((remedy) => remedy()));
      tell("healed");
      await hear(fault);
      yield { ...fault, ...outcome };
    }
    child.stdin.end();
  } finally {
    await network.down();
  }
}
