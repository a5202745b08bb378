import type { Command } from "commander";
import { TitanError } from "../../core/errors.js";
import { locateWithType, prepareModel } from "../../models/resolve.js";
import { interruptSignal } from "../exit.js";
import { type ModelFlags, terminalOptions } from "../model-argument.js";
import { modelReport } from "../model-report.js";
import { printJson } from "../output.js";

const EXAMPLES = `
Prints the path of the GGUF. Run it again to resume, or to get a newer commit.

Examples:
  titan pull mlx-community/OLMoE-1B-7B-0125-Instruct-4bit
  titan pull ibm-granite/granite-3.1-1b-a400m-instruct:q4_0`;

export function register(program: Command): void {
  program
    .command("pull")
    .description("download a model from Hugging Face, and convert it if it is not a GGUF")
    .argument("<model>", "org/repo[@revision][:quant]")
    .option("--type <type>", "the same as :quant: the GGUF to pick, or the type to convert to")
    .option("-y, --yes", "do not ask before taking more than 20 GB")
    .option("--json", "print the result as JSON")
    .addHelpText("after", EXAMPLES)
    .action(async (spec: string, flags: ModelFlags & { json?: boolean }) => {
      const source = await locateWithType(spec, flags.type);
      if (source.kind === "gguf") {
        throw new TitanError("invalid_input", `${spec} is on this machine, so there is nothing to pull`, {
          hint: "Give it to `titan run` as it is.",
        });
      }
      const report = modelReport(await prepareModel(source, terminalOptions(flags, interruptSignal())));
      if (flags.json) printJson(report);
      else process.stdout.write(`${report.path}\n`);
    });
}
