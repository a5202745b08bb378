import { spawn } from "node:child_process";
import { once } from "node:events";

const MIN_LEFT_BYTES = 0.7e9;

/** The first to be killed if memory runs out. It ends with its parent, or at its deadline. */
const HOLDER = `
const { readFileSync, writeFileSync } = require("node:fs");
writeFileSync("/proc/self/oom_score_adj", "1000");
const [leftBytes, lifetimeMs] = process.argv.slice(1).map(Number);
const available = () => 1024 * /MemAvailable:\\s*(\\d+)/.exec(readFileSync("/proc/meminfo", "utf8"))[1];
globalThis.held = [];
while (available() - 64e6 > leftBytes) held.push(Buffer.allocUnsafeSlow(64e6).fill(1));
console.log(available());
process.stdin.on("end", () => process.exit()).resume();
setTimeout(() => process.exit(), lifetimeMs);
`;

/** Takes all of this Linux machine's memory but `leftBytes`. `release` throws if the hold did not last. */
export async function holdMemory(leftBytes, lifetimeMs = 20 * 60_000) {
  const args = ["-e", HOLDER, Math.max(MIN_LEFT_BYTES, leftBytes), lifetimeMs].map(String);
  const child = spawn(process.execPath, args, { stdio: ["pipe", "pipe", "inherit"] });
  const [said] = await once(child.stdout, "data");
  return {
    leftBytes: Number(said),
    release() {
      if (child.exitCode !== null || child.signalCode !== null) throw new Error("the memory holder ended early");
      child.stdin.end();
    },
  };
}
