import { Command, CommanderError } from "commander";
import type { LoadOptions } from "../coordinator/inference/options.js";
import { TitanError } from "../core/errors.js";
import { nearest } from "../core/nearest.js";
import type { Settings } from "../lab/tune/settings.js";
import { integerIn } from "../library/parsers.js";
import { addEngineFlags } from "./engine-flags.js";

const MAX_BATCH_TOKENS = 8192;

/** Flags that choose one thing in different ways, so that one of them displaces the others. */
const RIVALS: (keyof LoadOptions)[][] = [
  ["capacity", "memory"],
  ["capacity", "workerMemory"],
  ["localWorkers", "cluster"],
  ["localWorkers", "nodes"],
  ["stock", "localWorkers"],
  ["stock", "nodes"],
  ["stock", "routeBias"],
];

function settingsCommand(): Command {
  const command = new Command()
    .helpOption(false)
    .exitOverride()
    .configureOutput({ outputError: () => {} });
  return addEngineFlags(command).option("--batch <n>", "", integerIn(1, MAX_BATCH_TOKENS));
}

/** The flags that settings may name, without their dashes. */
export function settingNames(): string[] {
  return settingsCommand().options.map((option) => option.name());
}

/** Reads settings with the parsers of the flags, and gives only the options that they set. `origin` names them in errors. */
export function parseSettings(settings: Settings, origin: string): LoadOptions {
  const command = settingsCommand();
  const names = command.options.map((option) => option.name());
  const unknown = Object.keys(settings).find((name) => !names.includes(name));
  if (unknown !== undefined) {
    throw new TitanError("invalid_input", `${origin}: there is no setting "${unknown}"`, {
      hint: `Did you mean "${nearest(unknown, names)}"? Settings are the flags of \`titan run\`, without their dashes.`,
    });
  }
  const words = Object.entries(settings).map(([name, value]) => (value === true ? `--${name}` : `--${name}=${value}`));
  try {
    command.parse(words, { from: "user" });
  } catch (error) {
    if (!(error instanceof CommanderError)) throw error;
    throw new TitanError("invalid_input", `${origin}: ${error.message.replace(/^error: /, "").replaceAll("\n", " ")}`, {
      hint: "`titan run --help` says what each flag takes.",
    });
  }
  const set = Object.entries(typedOptions(command));
  return Object.fromEntries(set.map(([key, value]) => [key === "batch" ? "chunk" : key, value]));
}

/** The options that the user typed, without commander's defaults. */
export function typedOptions(command: Command): LoadOptions {
  return Object.fromEntries(
    Object.entries(command.opts()).filter(([key]) => command.getOptionValueSource(key) === "cli"),
  );
}

/** `strong` overrules `weak`. */
export function overlay(weak: LoadOptions, strong: LoadOptions): LoadOptions {
  const displaced = RIVALS.filter((rivals) => rivals.some((key) => strong[key] !== undefined)).flat();
  const kept = Object.entries(weak).filter(([key]) => !displaced.some((rival) => rival === key));
  return { ...Object.fromEntries(kept), ...strong };
}

/** Collects the engine's flags as they are typed. The result is filled in while the command line is parsed. */
export function recordSettings(command: Command): Settings {
  const settings: Settings = {};
  const names = settingNames();
  for (const option of command.options.filter((known) => names.includes(known.name()))) {
    const name = option.name();
    command.on(`option:${name}`, (value?: string) => {
      settings[name] = name === "nodes" && settings.nodes ? `${settings.nodes},${value}` : (value ?? true);
    });
  }
  return settings;
}
