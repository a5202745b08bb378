import { readdir } from "node:fs/promises";
import { titanHome } from "../../core/paths.js";
import { type CachedModel, PromptFolder } from "../../native/prompt-folder.js";
import { unary } from "../../proto/calls.js";
import { StoreService } from "../../proto/services.js";
import type { WorkerConfig } from "./config.js";
import { connectWorker } from "./connect.js";
import { checkUsable } from "./handshake.js";

/** Clearing a full cache removes many files. */
const SURVEY_TIMEOUT_MS = 120_000;

/** By name: the coordinator's prompt cache, and those of the workers that `--local-workers` has started here. */
export async function ownPromptCaches(): Promise<Map<string, PromptFolder>> {
  const numbers = await readdir(titanHome("local-workers")).catch(() => []);
  const folderOf = (number: string): PromptFolder => new PromptFolder(titanHome("local-workers", number, "store"));
  return new Map([
    ["coordinator", new PromptFolder(titanHome())],
    ...numbers.map((number) => [`local-${number}`, folderOf(number)] as const),
  ]);
}

export async function surveyWorkerCache(config: WorkerConfig, clear: boolean): Promise<CachedModel[]> {
  const worker = await connectWorker(config);
  checkUsable(worker.name, { ...worker.hello, draining: false });
  const { models } = await worker.withClient(StoreService, (client) =>
    unary<{ models: CachedModel[] }>(worker.name, { timeoutMs: SURVEY_TIMEOUT_MS }, (...rest) =>
      client.surveyPrompts({ clear }, ...rest),
    ),
  );
  return models;
}
