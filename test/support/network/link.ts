import { createHash, randomUUID } from "node:crypto";
import { constants, existsSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { cacheDir } from "../scratch.js";
import { besideThis, daemon, ip, tool, until } from "./tools.js";
import { LANS, portOf } from "./wiring.js";

/** Gigabit Ethernet between two Macs. */
export const GIGABIT = { megabits: 1000, roundTripMs: 0.8 };

async function compile() {
  const source = besideThis("delay-line.c");
  const version = createHash("sha256").update(readFileSync(source)).digest("hex").slice(0, 16);
  const program = join(cacheDir("network"), `delay-line-${version}`);
  if (!existsSync(program)) {
    const draft = `${program}.${randomUUID()}`;
    await tool("cc", "-O2", "-Wall", "-o", draft, source);
    renameSync(draft, program);
  }
  return program;
}

/** Makes each machine's first cable a delay line, at real-time priority where that is allowed. The first has the settings. */
export async function layDelayLines(switchNamespace, machines) {
  const [lan] = LANS;
  const [{ dir }] = machines;
  await tool("mkfifo", join(dir, "link"));
  const ends = machines.map((machine, at) => [`near${at}`, portOf(machine, lan)]);
  const lines = [await compile(), join(dir, "link"), ...ends.flat()];
  const { pid } = daemon(["ip", "netns", "exec", switchNamespace, ...lines], join(dir, "link.log"));
  await until("the delay lines", () => tool("ip", "-n", switchNamespace, "link", "show", ends.at(-1)[1]));
  await tool("chrt", "--fifo", "--pid", 50, pid).catch(() => {});
  const moves = machines.map(({ namespace }, at) => `link set near${at} netns ${namespace} name ${lan.device}`);
  await ip(switchNamespace, ...moves);
}

/** Sets the rate, then corrects the delay by ping for what the kernel adds. Returns the measured round trip. */
export async function calibrate(machine, peerAddress, { megabits, roundTripMs }) {
  let delayMs = roundTripMs;
  let measuredMs;
  for (let round = 0; round < 4; round++) {
    const flag = constants.O_WRONLY | constants.O_NONBLOCK;
    writeFileSync(join(machine.dir, "link"), `${megabits} ${delayMs * 500}\n`, { flag });
    measuredMs = await machine.ping(peerAddress);
    if (Math.abs(measuredMs - roundTripMs) < 0.03 * roundTripMs) break;
    delayMs = Math.min(roundTripMs, Math.max(0, delayMs + roundTripMs - measuredMs));
  }
  return { megabits, roundTripMs: measuredMs };
}
