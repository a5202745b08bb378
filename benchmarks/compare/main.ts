// Titan beside llama.cpp: `npm run compare -- --help`, and benchmarks/README.md.
import { join } from "node:path";
import { Command } from "commander";
import { packageRoot } from "../../core/paths.js";
import { integerIn } from "../../library/parsers.js";
import { openLab } from "./lab.js";
import { llamaServerCommand, peerCommand } from "./programs.js";
import { say } from "./progress.js";
import { ARM, armsOf, isPeer, ROWS } from "./rows.js";
import { hasGpu, siteOf } from "./sites.js";
import { readRows, record, summaryTable, writeRows } from "./table.js";
import { TRIALS } from "./trials.js";

const DOCS = {
  page: join(packageRoot, "benchmarks", "README.md"),
  readme: join(packageRoot, "README.md"),
  results: join(packageRoot, "benchmarks", "comparison.json"),
};
const kindOf = (id) => id.split("-")[0];

function chooseRows(words, { tiny }) {
  const ids = Object.keys(ROWS);
  const unknown = words.find((word) => !ids.some((id) => id === word || kindOf(id) === word));
  if (unknown) program.error(`error: there is no row ${unknown}; choose from cpu, wide, gpu, ${ids.join(", ")}`);
  if (process.platform !== "linux") program.error("error: the comparison needs Linux");
  const canRun = (id) => kindOf(id) !== "gpu" || tiny || hasGpu();
  if (words.length === 0) return ids.filter(canRun);
  const chosen = ids.filter((id) => words.includes(id) || words.includes(kindOf(id)));
  if (!chosen.every(canRun)) program.error("error: the gpu rows need a GPU, and a build with its back end");
  return chosen;
}

/** Passes the rows to `keep` at the end, and after each round if the trial is a long one. */
async function runTrial(trial, ids, lab, flags, keep) {
  const kind = kindOf(ids[0]);
  const slow = (name) => flags.quick && !flags.tiny && kind === "cpu" && name.startsWith(ARM.alone);
  const skipped = (name) => slow(name) || (!flags.peer && isPeer(name));
  const names = [...new Set(ids.flatMap((id) => armsOf(ROWS[id])))].filter((name) => !skipped(name));
  const rounds = flags.rounds ?? (flags.quick ? Math.ceil(trial.rounds / 2) : trial.rounds);
  const site = await siteOf(kind, trial, lab, flags);
  say(`${ids.join(", ")}: ${site.summary}`);
  const byFigure = (results) =>
    Object.fromEntries(Object.keys(results[0]).map((figure) => [figure, results.map((result) => result[figure])]));
  const report = async ({ runs, placements, work }, done = rounds) => {
    const link = ROWS[ids[0]].trial === "gpuAlone" ? "" : `, on ${await lab.describe()}`;
    const rowOf = (row) => ({
      hardware: site.hardware,
      setup: `${site.summary}\n${work} Rounds: ${done}${link}.`,
      placement: placements[row.titan],
      arms: Object.fromEntries(armsOf(row).flatMap((name) => (runs[name] ? [[name, byFigure(runs[name])]] : []))),
    });
    say(`  ${site.hardware}${link}`);
    await keep(Object.fromEntries(ids.map((id) => [id, rowOf(ROWS[id])])));
  };
  await report(await trial.run(site, names, { ...flags, rounds, report }));
}

async function compare(words, given) {
  if (given.merge) return record(DOCS, readRows(given.merge));
  const flags = { ...given, quick: given.quick || given.tiny || !given.peer };
  const chosen = chooseRows(words, flags);
  if (flags.peer) peerCommand();
  if (flags.peer && chosen.some((id) => armsOf(ROWS[id]).includes(ARM.server))) llamaServerCommand();
  const rows = {};
  const keep = async (fresh) => {
    Object.assign(rows, fresh);
    if (flags.out) await writeRows(flags.out, rows);
    else if (!flags.quick) await record(DOCS, fresh);
  };
  for (const [name, trial] of Object.entries(TRIALS)) {
    const ids = chosen.filter((id) => ROWS[id].trial === name);
    if (ids.length === 0) continue;
    const lab = await openLab({ ...flags, hosts: trial.hosts });
    try {
      await runTrial(trial, ids, lab, flags, keep);
    } catch (error) {
      say(`${ids.join(", ")} failed: ${error.message}`);
      process.exitCode = 1;
    } finally {
      await lab.close();
    }
  }
  if (flags.peer) console.log(summaryTable(rows, chosen));
}

const program = new Command("npm run compare --")
  .description("measure Titan beside llama.cpp, and rewrite those rows of benchmarks/README.md and README.md")
  .argument("[rows...]", `cpu, wide, gpu, or any of ${Object.keys(ROWS).join(", ")} (default: all that can run)`)
  .option("--rounds <n>", "rounds of each row (default: 2 to 7, by the row)", integerIn(1, 50))
  .option("--quick", "for tuning: less work, no memory holder in the cpu rows, and the docs stay as they are")
  .option("--tiny", "only check the harness: --quick with a tiny model, and no memory is held")
  .option("--no-peer", "--quick without llama.cpp's arms, which take a while to compile, and so without a table")
  .option("--threads <n>", "threads of each node", integerIn(1, 256))
  .option("--layers <n>", "the most layers of the gpu rows' models", integerIn(6, 48), 48)
  .option("--relay", "use the delaying relay even where the test network is available")
  .option("--out <file>", "write the results there, in place of the docs")
  .option("--merge <file>", "run nothing, and take the rows that --out wrote into the docs")
  .action(compare);
for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => process.exit(1));
await program.parseAsync();
