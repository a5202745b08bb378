import type { Command } from "commander";
import { TitanError } from "../core/errors.js";

const COMMANDS = ["run", "chat", "serve"];

/** Add it after `allowRemoteCommands`: the profile is read on the machine that runs the model. */
export function allowProfiles(program: Command): void {
  for (const command of program.commands.filter((known) => COMMANDS.includes(known.name()))) {
    command
      .option("--profile <file>", "settings from `titan tune`; flags that you give overrule them")
      .option("--profile-stage <name>", "the profile's stage (default: its first)")
      .hook("preAction", async () => {
        const { profile, profileStage } = command.opts<{ profile?: string; profileStage?: string }>();
        if (profile !== undefined) return (await import("./use-profile.js")).useProfile(command, profile, profileStage);
        if (profileStage === undefined) return;
        throw new TitanError("invalid_input", "--profile-stage needs a profile", { hint: "Name one with --profile." });
      });
  }
}
