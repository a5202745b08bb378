import type { Command } from "commander";
import { runtimeDir } from "../../native/locations.js";
import { installEngine } from "../install/engine.js";

const HELP = `
An install does this, unless its scripts are turned off. On Linux, TITAN_GPU names the GPU libraries to add: cuda,
vulkan or none (default: those that this machine can use). Where llama.cpp does not come prebuilt, the first build
compiles it too. TITAN_ENGINE=source does that anywhere.

Examples:
  titan build
  TITAN_GPU=cuda,vulkan titan build`;

export function register(program: Command): void {
  program
    .command("build")
    .description("compile the engine for this machine")
    .addHelpText("after", HELP)
    .action(() => {
      installEngine();
      process.stdout.write(`Built the engine in ${runtimeDir}\n`);
    });
}
