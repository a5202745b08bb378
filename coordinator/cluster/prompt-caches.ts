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

/** What the coordinator's prompt cache holds, and those of the workers that `--local-workers` has started here. */
export async function surveyOwnCaches(clear: boolean): Promise<{ name: string; value: CachedModel[] }[]> {
  const numbers = await readdir(titanHome("local-workers")).catch(() => []);
  const homes = numbers.map((number) => ({
    name: `local-${number}`,
    home: titanHome("local-workers", number, "store"),
  }));
  return Promise.all(
    [{ name: "coordinator", home: titanHome() }, ...homes].map(async ({ name, home }) => ({
      name,
      value: await new PromptFolder(home).survey(clear),
    })),
  );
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
