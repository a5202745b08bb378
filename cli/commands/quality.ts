import { basename } from "node:path";
import type { Command } from "commander";
import type { LoadOptions } from "../../coordinator/inference/options.js";
import { TitanError } from "../../core/errors.js";
import { expandHome } from "../../core/paths.js";
import { compareVariants } from "../../lab/quality/compare.js";
import { openCorpora } from "../../lab/quality/corpus.js";
import { DEFAULT_FLOOR, describeFloor, floorOrDefault } from "../../lab/quality/floor.js";
import { qualitySections } from "../../lab/quality/report.js";
import type { Subject } from "../../lab/quality/subject.js";
import { loadTasks } from "../../lab/quality/tasks.js";
import { DEFAULT_WINDOW_TOKENS, MIN_WINDOW_TOKENS } from "../../lab/quality/windows.js";
import type { Settings } from "../../lab/tune/settings.js";
import { readLayout } from "../../models/read-layout.js";
import { addEngineFlags, type EngineFlags } from "../engine-flags.js";
import { interruptSignal } from "../exit.js";
import { MODEL_HELP, resolveModelArgument } from "../model-argument.js";
import { printJson } from "../output.js";
import { showProgress } from "../progress.js";
import { addQualityFlags, type QualityFlags } from "../quality-flags.js";
import { formatSections } from "../sections.js";
import { overlay, parseSettings, recordSettings } from "../settings.js";
import { parseVariant } from "../variant-argument.js";

interface Flags extends EngineFlags, QualityFlags {
  decode?: boolean;
  json?: boolean;
}

const EXAMPLES = `
--ctx is the length of a window (default: ${DEFAULT_WINDOW_TOKENS}), whose second half is scored.
Flags apply to every model, but --route-bias, --cache-type and --wire only to the variants.
Without thresholds, the pick has ${describeFloor(DEFAULT_FLOOR)}.

Examples:
  titan quality model.gguf q4.gguf q3.gguf --max-kl 0.1
  titan quality model.gguf route-bias=0 route-bias=0.5 q4.gguf,route-bias=0.5 --memory 25%
  titan quality model.gguf q4.gguf --corpus notes.txt --corpus code --tasks questions.jsonl`;

function checkWindow(ctx: number | undefined): void {
  if (ctx === undefined || ctx >= MIN_WINDOW_TOKENS) return;
  throw new TitanError("invalid_input", `a window of ${ctx} tokens is too short to score`, {
    hint: `Give --ctx at least ${MIN_WINDOW_TOKENS}.`,
  });
}

/** Files go by their names alone, unless two would then be called the same. */
function namesOf(texts: string[]): string[] {
  const short = (text: string): string => (/\.gguf(,|$)/i.test(text) ? basename(text) : text);
  return texts.map((text) =>
    texts.some((other) => other !== text && short(other) === short(text)) ? text : short(text),
  );
}

async function quality(texts: string[], flags: Flags, typed: Settings): Promise<void> {
  const signal = interruptSignal();
  checkWindow(flags.ctx);
  const shared: LoadOptions = {
    wire: "exact",
    ...parseSettings(typed, "the flags"),
    signal,
    onProgress: showProgress(),
  };
  const wanted = texts.map((text, at) => {
    const { model, settings } = parseVariant(text);
    const common =
      at === 0 ? { ...shared, wire: "exact" as const, routeBias: undefined, cacheType: undefined } : shared;
    return { model, options: overlay(common, parseSettings(settings, text)) };
  });
  const corpora = await openCorpora(flags.corpus);
  const tasks = flags.tasks === undefined ? undefined : await loadTasks(expandHome(flags.tasks));
  const names = namesOf(texts);
  const subjects: Subject[] = [];
  for (const [at, { model, options }] of wanted.entries()) {
    const inherited = model === undefined ? subjects[0]?.layout : undefined;
    const layout =
      inherited ?? (await readLayout(await resolveModelArgument(model ?? (texts[0] as string), flags, signal)));
    subjects.push({ name: names[at] as string, layout, options });
  }
  const [reference, ...variants] = subjects as [Subject, ...Subject[]];
  const suite = {
    corpora,
    tasks,
    answerTokens: flags.answerTokens,
    windowTokens: flags.ctx ?? Math.min(DEFAULT_WINDOW_TOKENS, reference.layout.contextLength),
    maxWindows: flags.windows,
    decode: flags.decode ?? subjects.some(({ options }) => options.routeBias !== undefined),
  };
  const result = await compareVariants(reference, variants, suite, floorOrDefault(flags));
  if (flags.json) printJson(result);
  else process.stdout.write(formatSections(qualitySections(result)));
}

export function register(program: Command): void {
  const command = program
    .command("quality")
    .description("measure what smaller weights or lossy settings cost, against a reference")
    .argument("<reference>", MODEL_HELP)
    .argument("<variant...>", "a model, settings such as route-bias=0.5, or both: MODEL,NAME=VALUE,...")
    .option("--decode", "feed scored tokens one at a time, and measure misses and speed (implied by a routing bias)")
    .option("--json", "print JSON");
  const typed = recordSettings(addEngineFlags(addQualityFlags(command)));
  command.options.find(({ long }) => long === "--wire")?.default("exact");
  command
    .addHelpText("after", EXAMPLES)
    .action((reference: string, variants: string[], flags: Flags) => quality([reference, ...variants], flags, typed));
}
