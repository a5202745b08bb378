import { stat } from "node:fs/promises";
import { resolve } from "node:path";
import type { Command } from "commander";
import { TitanError } from "../../core/errors.js";
import { expandHome } from "../../core/paths.js";
import { flagValue } from "../../library/parsers.js";
import { IMPORT_TYPES, parseConversion } from "../../models/import/weight-types.js";
import { importFolder } from "../../models/import-folder.js";
import { interruptSignal } from "../exit.js";
import { printJson } from "../output.js";
import { showProgress } from "../progress.js";

const EXAMPLES = `
Types: ${IMPORT_TYPES.join(", ")}

Examples:
  titan import ./OLMoE-1B-7B-0125-Instruct-4bit -o olmoe.gguf
  titan import ./granite-3.1-1b-a400m-instruct -o granite.gguf --type q4_0`;

/** An earlier GGUF is replaced. Anything else at that path, such as the weights themselves, is not. */
async function checkOutput(path: string): Promise<void> {
  const existing = await stat(path).catch(() => undefined);
  if (!existing || (existing.isFile() && (existing.size === 0 || /\.gguf$/i.test(path)))) return;
  throw new TitanError("invalid_input", `${path} exists and is not a .gguf file`, {
    hint: "Give --output the name of the file to write, such as model.gguf.",
  });
}

export function register(program: Command): void {
  program
    .command("import")
    .description("convert a folder of Hugging Face or MLX safetensors to a GGUF")
    .argument("<dir>", "the folder with config.json, the tokenizer and the weights")
    .requiredOption("-o, --output <file>", "the GGUF to write")
    .option(
      "--type <type>",
      "the type of the weights (default: q8_0; MLX and MXFP4 weights keep their precision)",
      flagValue(parseConversion),
    )
    .option("--json", "print the result as JSON")
    .addHelpText("after", EXAMPLES)
    .action(async (folder: string, flags: { output: string; type?: string; json?: boolean }) => {
      const path = resolve(expandHome(flags.output));
      await checkOutput(path);
      const options = { type: flags.type, onProgress: showProgress(), signal: interruptSignal() };
      const plan = await importFolder(expandHome(folder), path, options);
      if (flags.json) printJson({ name: plan.name, type: plan.conversion, path, bytes: plan.bytes });
      else process.stdout.write(`${path}\n`);
    });
}
