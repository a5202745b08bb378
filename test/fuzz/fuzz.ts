import { Worker } from "node:worker_threads";
import { expect } from "vitest";
import { TitanError } from "../../core/errors.js";
import { KiB, MiB } from "../../core/units.js";
import { seededRandom } from "../support/generated/random.js";

const EFFORT = Number(process.env.TITAN_FUZZ ?? 1);
const SEED = process.env.TITAN_FUZZ_SEED ?? "1";
const HANG_MS = 100_000;

/** Every input is under a megabyte. A sanitizer takes memory of its own. */
export const MAX_GROWTH_BYTES = process.env.TITAN_SANITIZE ? Infinity : 400 * MiB;
export const FUZZ_TIMEOUT_MS = (process.env.TITAN_SANITIZE ? 1_200_000 : 120_000) * Math.max(1, EFFORT);

/** On a thread of its own, since a parser that loops keeps every timer of this one from firing. */
const watchdog = new Worker(
  `let timer;
  require("node:worker_threads").parentPort.on("message", (what) => {
    clearTimeout(timer);
    if (what) timer = setTimeout(() => {
      require("node:fs").writeSync(2, "hangs: " + what + "\\n");
      process.kill(process.pid, "SIGKILL");
    }, ${HANG_MS});
  });`,
  { eval: true, execArgv: [] },
);
watchdog.unref();

const peakBytes = () => process.resourceUsage().maxRSS * KiB;

/** A refusal blames the input, where a mistake in Titan would show as `internal` or as another class of error. */
const isRefusal = (error) => error instanceof TitanError && error.code !== "internal" && error.message !== "";

/**
 * Gives `use` the sound input, which it must accept, and then `count` results of `mutate(random, sound)`, which it
 * may accept or refuse. The test fails with one example of each kind of fault.
 */
export async function fuzz(count, sound, mutate, use) {
  await use(sound);
  const name = expect.getState().currentTestName;
  const faults = new Map();
  let refused = 0;
  for (let run = 0; run < count * EFFORT; run++) {
    const [input, change] = mutate(seededRandom(SEED, name, run), sound);
    const what = `run ${run} of seed ${SEED}: ${change}`;
    const before = peakBytes();
    watchdog.postMessage(`${name}, ${what}`);
    try {
      await use(input);
    } catch (error) {
      const said = String(error?.stack ?? error)
        .split("\n")
        .slice(0, 3)
        .join(" ")
        .slice(0, 500);
      const kind = said.replace(/\d+/g, "");
      if (isRefusal(error)) refused++;
      else if (!faults.has(kind)) faults.set(kind, `${what} -> ${said}`);
    }
    if (peakBytes() - before > MAX_GROWTH_BYTES) faults.set(what, `${what} -> took ${peakBytes() - before} bytes`);
  }
  watchdog.postMessage("");
  expect([...faults.values()]).toEqual([]);
  return refused;
}
