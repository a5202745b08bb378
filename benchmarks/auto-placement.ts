// Decode speed under --placement auto against each placement forced by hand, on the test network (needs root):
// npx tsx benchmarks/auto-placement.ts [--rounds 1] [--only REGEX]

import { parseArgs } from "node:util";
import { formatTable } from "../cli/output.js";
import { median } from "../core/statistics.js";
import { summary, withLab } from "./planner/lab.js";
import { benchModel, sized } from "./support/tiny.js";

const GIGABIT = { megabits: 1000, roundTripMs: 0.8 };
const SLOW = { megabits: 100, roundTripMs: 8 };
/** The link, and the share of the experts that fits the coordinator and each worker. */
const SETUPS = {
  "all fits": [GIGABIT, "auto", "auto", "auto"],
  "40% each": [GIGABIT, "40%", "40%", "40%"],
  "15% each": [GIGABIT, "15%", "15%", "15%"],
  "10%, 80% and 20%": [GIGABIT, "10%", "80%", "20%"],
  "slow link, 75% each": [SLOW, "75%", "75%", "75%"],
  "slow link, 10%, 100% and 10%": [SLOW, "10%", "100%", "10%"],
};
const KINDS = ["auto", "local", "layers", "striped", "stages"];

const { values } = parseArgs({
  options: { rounds: { type: "string", default: "1" }, only: { type: "string", default: sized("", "^40%") } },
});
const model = await benchModel();
if (!model) process.exit(1);

await withLab(model, "1", async (lab) => {
  const rows = [];
  let current = GIGABIT;
  for (const [name, [link, own, ...workers]] of Object.entries(SETUPS)) {
    if (!new RegExp(values.only).test(name)) continue;
    if (link !== current) await lab.network.setLink(link);
    current = link;
    lab.setWorkerMemory(workers);
    const arms = KINDS.map((kind) => `--placement ${kind} --memory ${own}`);
    const rounds = [];
    while (rounds.length < Number(values.rounds))
      rounds.push(await lab.run("Tell me about rivers.", sized(32, 4), arms));
    // The median token, which one stall of the machine does not move.
    const speeds = rounds.map((round) => round.map(({ run }) => 1000 / median(run.per_token.map(({ ms }) => ms))));
    const chosen = new Set(rounds.map(([auto]) => auto.run.placement));
    const medians = KINDS.map((_, at) => median(speeds.map((round) => round[at])).toFixed(1));
    rows.push([
      name,
      [...chosen].join(", "),
      ...medians,
      summary(speeds.map(([auto, ...forced]) => auto / Math.max(...forced))),
    ]);
  }
  process.stdout.write(
    formatTable(["SET-UP", "CHOSEN", ...KINDS.map((kind) => kind.toUpperCase()), "AUTO / BEST"], rows),
  );
});
