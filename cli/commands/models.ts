import type { Command } from "commander";
import { TitanError } from "../../core/errors.js";
import { log } from "../../core/log.js";
import { formatBytes } from "../../core/units.js";
import { type CatalogEntry, forgetModel, listModels, nameOf, pathOf } from "../../models/catalog.js";
import { locateModel } from "../../models/locate.js";
import { findReady } from "../../models/resolve.js";
import { modelReport } from "../model-report.js";
import { formatTable, printJson } from "../output.js";

const EXAMPLES = `
Downloads stay in Hugging Face's cache, which other tools share.

Examples:
  titan models
  titan models --remove ibm-granite/granite-3.1-1b-a400m-instruct:q4_0`;

/** A listed name is tried first, since its folder may be gone. */
async function findEntry(spec: string): Promise<CatalogEntry> {
  const entries = await listModels();
  const listed = entries.find((entry) => nameOf(entry) === spec);
  if (listed) return listed;
  const source = await locateModel(spec);
  const found =
    source.kind === "gguf" ? entries.find((entry) => pathOf(entry) === source.path) : await findReady(source);
  if (found) return found;
  throw new TitanError("not_found", `${spec} is not among Titan's models`, {
    hint: "`titan models` lists their names.",
  });
}

export function register(program: Command): void {
  program
    .command("models")
    .description("list the models that have been pulled or imported")
    .option("--remove <model>", "forget a model, and delete the GGUF that Titan converted it to")
    .option("--json", "print the result as JSON")
    .addHelpText("after", EXAMPLES)
    .action(async (flags: { remove?: string; json?: boolean }) => {
      if (flags.remove !== undefined) {
        const entry = await findEntry(flags.remove);
        const freed = await forgetModel(entry);
        if (flags.json) return printJson({ removed: modelReport(entry), freed_bytes: freed });
        return log.info(`removed ${nameOf(entry)}, which frees ${formatBytes(freed)}`);
      }
      const models = (await listModels()).map(modelReport);
      if (flags.json) return printJson({ models });
      if (models.length === 0) return log.info("no models yet; get one with `titan pull org/repo`");
      const rows = models.map(({ name, type, bytes, path }) => [name, type, formatBytes(bytes), path]);
      process.stdout.write(formatTable(["MODEL", "TYPE", "SIZE", "FILE"], rows));
    });
}
