// Mixed requests with disconnects, slow readers and a worker killed twice: npx tsx benchmarks/serve-soak.ts [REQUESTS]
import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import pLimit from "p-limit";
import { dealtPlacement, startServer, startWorkers, until } from "../test/serve/server.js";
import { soak } from "../test/serve/soak.js";
import { generatedModel } from "../test/support/generated-models.js";
import { sized } from "./support/tiny.js";

const [requests = sized(1000, 20)] = process.argv.slice(2).map(Number);
const NAMES = ["studio", "laptop"];
const SHAPE = { layers: 4, experts: 16 };
const timeoutMs = 60_000 + 1000 * requests;

const folder = mkdtempSync(join(tmpdir(), "titan-soak-"));
process.env.TITAN_HOME = folder;
const cluster = await startWorkers(NAMES, { folder, timeoutMs });
const flags = [...cluster.flags, ...dealtPlacement(folder, NAMES, SHAPE)];
const server = await startServer(await generatedModel("qwen3moe", SHAPE), flags, { timeoutMs });

/** Resident megabytes of the server, its child and the workers. */
function memory() {
  const rows = execFileSync("ps", ["-axo", "pid=,ppid=,rss="], { encoding: "utf8" }).trim().split("\n");
  const processes = rows.map((row) => row.trim().split(/\s+/).map(Number));
  const megabytes = (column, pid) =>
    Math.round(((processes.find((row) => row[column] === pid)?.[2] ?? 0) * 1024) / 1e6);
  const workers = cluster.workers.map(({ name, pid }) => [name, megabytes(0, pid)]);
  return { server: megabytes(0, server.pid), child: megabytes(1, server.pid), ...Object.fromEntries(workers) };
}

const readings = {};
// Requests go on ending while the worker starts, and the next kill must wait for that.
const inTurn = pLimit(1);
const after = async (count) => {
  const tenth = (10 * count) / requests;
  if (Number.isInteger(tenth)) readings[count] = memory();
  if (tenth === 2.5 || tenth === 5.5) await inTurn(cluster.workers[0].kill);
  if (tenth === 3.5 || tenth === 6.5) await inTurn(cluster.workers[0].start);
};
const startMs = performance.now();
const failures = await soak(server, { requests, after });
await until("an empty queue", async () => (await server.status()).requests.length === 0);
const { status, nodes, totals } = await server.status();
console.table(readings);
console.log(`${requests} requests in ${((performance.now() - startMs) / 1000).toFixed(0)} s; failures:`, failures);
console.log(`${status}; losses ${nodes.map(({ losses }) => losses)}; ${totals.answer_tokens} tokens`);
process.exitCode = failures.length > 0 ? 1 : 0;
await Promise.all([server.stop(), cluster.stop()]);
rmSync(folder, { recursive: true });
