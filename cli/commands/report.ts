import { extname } from "node:path";
import type { Command } from "commander";
import { writeFileAtomic } from "../../core/atomic-file.js";
import { TitanError } from "../../core/errors.js";
import { formatCsv } from "../../lab/bench/results/csv.js";
import { buildReport } from "../../lab/report/build-report.js";
import { renderHtml } from "../../lab/report/html.js";
import { renderMarkdown } from "../../lab/report/markdown.js";
import { checkOutputs } from "../../library/check-outputs.js";
import { printable, printJson } from "../output.js";

type Format = "html" | "markdown" | "csv";

const FORMATS = new Map<string, Format>([
  [".html", "html"],
  [".htm", "html"],
  [".md", "markdown"],
  [".markdown", "markdown"],
  [".csv", "csv"],
]);

function formatOf(path: string): Format {
  const format = path === "-" ? "markdown" : FORMATS.get(extname(path).toLowerCase());
  if (format) return format;
  throw new TitanError("invalid_input", `cannot tell a format from the name ${path}`, {
    hint: "End it in .html, .md or .csv.",
  });
}

async function report(paths: string[], flags: { output?: string[]; json?: boolean }): Promise<void> {
  const last = paths.at(-1) ?? "";
  const stem = last.slice(0, last.length - extname(last).length);
  const outputs = (flags.output ?? [`${stem}.html`, `${stem}.md`]).map((path) => ({ path, format: formatOf(path) }));
  const { report: built, runs } = await buildReport(paths);
  const files = outputs.map(({ path }) => path).filter((path) => path !== "-");
  await checkOutputs(files, paths);
  if (runs.length === 0 && outputs.some(({ format }) => format === "csv")) {
    throw new TitanError("invalid_input", "CSV lists the runs of `titan bench` or `titan gate`, and there are none", {
      hint: "Write .html or .md.",
    });
  }
  const render = { html: () => renderHtml(built), markdown: () => renderMarkdown(built), csv: () => formatCsv(runs) };
  for (const { path, format } of outputs) if (path !== "-") await writeFileAtomic(path, render[format]());
  if (flags.json) printJson({ version: 1, files, ...built });
  else
    process.stdout.write(
      files.length < outputs.length ? render.markdown() : files.map((path) => `${printable(path)}\n`).join(""),
    );
}

export function register(program: Command): void {
  program
    .command("report")
    .description("turn results into a page that opens offline, and Markdown")
    .argument("<results...>", "files from bench, gate, simulate, quality or tune; the last is compared with the others")
    .option(
      "-o, --output <file>",
      "a .html, .md or .csv file, or - for Markdown on stdout; may be repeated (default: .html and .md beside the results)",
      (path, all: string[] = []) => [...all, path],
    )
    .option("--json", "print the files written and the report's contents")
    .addHelpText("after", "\nExample:\n  titan report before.jsonl after.jsonl -o report.html")
    .action(report);
}
