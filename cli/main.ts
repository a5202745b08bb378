#!/usr/bin/env node
import { Command } from "commander";
import { titanVersion } from "../core/paths.js";
import { runToExit } from "./exit.js";
import { allowRemoteCommands, RanRemotely } from "./remote-commands.js";

/** In the order of `--help`. Only the command that runs is loaded, which keeps start-up quick and workers small. */
const COMMANDS: Record<string, () => Promise<{ register(program: Command): void }>> = {
  // Generate
  run: () => import("./commands/run.js"),
  chat: () => import("./commands/chat.js"),
  // Form and run a cluster
  init: () => import("./commands/init.js"),
  discover: () => import("./commands/discover.js"),
  up: () => import("./commands/up.js"),
  down: () => import("./commands/down.js"),
  status: () => import("./commands/status.js"),
  logs: () => import("./commands/logs.js"),
  drain: () => import("./commands/drain.js"),
  doctor: () => import("./commands/doctor.js"),
  jobs: () => import("./commands/jobs.js"),
  worker: () => import("./commands/worker.js"),
  // Get, place and ship models
  pull: () => import("./commands/pull.js"),
  import: () => import("./commands/import.js"),
  models: () => import("./commands/models.js"),
  plan: () => import("./commands/plan.js"),
  deploy: () => import("./commands/deploy.js"),
};

await runToExit(async () => {
  const program = new Command("titan")
    .description("Runs Mixture-of-Experts language models across the machines you own.")
    .version(titanVersion)
    .showHelpAfterError("Add --help for the usage.")
    .exitOverride();
  const name = process.argv[2] ?? "";
  const loaders = Object.hasOwn(COMMANDS, name) ? [COMMANDS[name]] : Object.values(COMMANDS);
  for (const load of loaders) (await load?.())?.register(program);
  allowRemoteCommands(program);
  await program.parseAsync().catch((error: unknown) => {
    if (!(error instanceof RanRemotely)) throw error;
  });
});
