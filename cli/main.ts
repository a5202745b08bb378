#!/usr/bin/env node
import { readdirSync } from "node:fs";
import { Command } from "commander";
import { titanVersion } from "../core/paths.js";
import { runToExit } from "./exit.js";
import { allowProfiles } from "./profile-flag.js";
import { allowRemoteCommands, RanRemotely } from "./remote-commands.js";

/** The order of `--help`: generate; form a cluster; get and place models; measure. */
const ORDER =
  "run chat serve init discover up down status logs drain doctor jobs worker pull import models plan deploy " +
  "bench gate report trace simulate quality quantize tune";

const folder = new URL("commands/", import.meta.url);
const installed = readdirSync(folder);
const COMMANDS = ORDER.split(" ").filter((name) => installed.includes(`${name}.js`));

/** Only the command that runs is loaded, which keeps start-up quick and workers small. */
function load(name: string): Promise<{ register(program: Command): void }> {
  return import(new URL(`${name}.js`, folder).href);
}

await runToExit(async () => {
  const program = new Command("titan")
    .description("Runs Mixture-of-Experts language models across the machines you own.")
    .version(titanVersion)
    .showHelpAfterError("Add --help for the usage.")
    .exitOverride();
  const name = process.argv[2] ?? "";
  for (const command of COMMANDS.includes(name) ? [name] : COMMANDS) (await load(command)).register(program);
  allowRemoteCommands(program);
  allowProfiles(program);
  await program.parseAsync().catch((error: unknown) => {
    if (!(error instanceof RanRemotely)) throw error;
  });
});
