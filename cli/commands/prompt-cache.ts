import type { Command } from "commander";
import { loadClusterConfig, selectWorkers } from "../../coordinator/cluster/config.js";
import { ownPromptCaches, surveyWorkerCache } from "../../coordinator/cluster/prompt-caches.js";
import { log } from "../../core/log.js";
import { sum } from "../../core/statistics.js";
import { formatBytes, formatDuration } from "../../core/units.js";
import { forEach, type Outcome } from "../../deploy/hosts.js";
import type { CachedModel } from "../../native/prompt-folder.js";
import { errorJson, reportFailures } from "../host-report.js";
import { addNodeFlags, type NodeFlags } from "../node-flags.js";
import { formatTable, printJson } from "../output.js";

function modelJson({ model, files, bytes, usedAtMs }: CachedModel): object {
  return { model, files, bytes, used_at: new Date(usedAtMs).toISOString() };
}

async function run({ cluster, nodes, clear = false, json }: NodeFlags & { clear?: boolean }): Promise<void> {
  const own = await ownPromptCaches();
  const others = nodes?.filter((name) => !own.has(name));
  const workers = others?.length === 0 ? [] : selectWorkers(await loadClusterConfig(cluster), others);
  const here = [...own].filter(([name]) => !nodes || nodes.includes(name));
  const outcomes: Outcome<CachedModel[]>[] = [
    ...(await Promise.all(here.map(async ([name, folder]) => ({ name, value: await folder.survey(clear) })))),
    ...(await forEach(workers, (worker) => surveyWorkerCache(worker, clear))),
  ];
  const held = outcomes.flatMap(({ name, value = [] }) => value.map((model) => ({ name, ...model })));
  if (json) {
    const described = outcomes.map(({ name, value = [], error }) => ({
      name,
      models: value.map(modelJson),
      error: errorJson(error),
    }));
    printJson({ cleared: clear, nodes: described });
  } else if (clear) {
    log.info(`removed ${formatBytes(sum(held.map(({ bytes }) => bytes)))} of conversations`);
  } else if (held.length > 0) {
    const age = (usedAtMs: number): string => `${formatDuration(Math.max(0, Date.now() - usedAtMs))} ago`;
    const rows = held.map(({ name, model, bytes, usedAtMs }) => [name, model, formatBytes(bytes), age(usedAtMs)]);
    process.stdout.write(formatTable(["node", "model", "size", "last used"], rows));
  } else {
    log.info("no conversations are kept; `titan serve` and `titan chat` fill the prompt cache");
  }
  reportFailures(outcomes);
}

export function register(program: Command): void {
  addNodeFlags(program.command("prompt-cache"))
    .description("list or clear the conversations that the nodes keep on disk")
    .option("--clear", "remove them; a running server keeps what it has in memory")
    .addHelpText("after", "\nExamples:\n  titan prompt-cache\n  titan prompt-cache --clear")
    .action(run);
}
