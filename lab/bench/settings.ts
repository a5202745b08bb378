import { z } from "zod";
import type { LoadOptions } from "../../coordinator/inference/options.js";
import { TitanError } from "../../core/errors.js";
import { nearest } from "../../core/nearest.js";
import { textOf } from "../../core/text-of.js";
import { checked, choice, FaultAt, foldKey, integer, isMapping, text } from "../../core/yaml-schema.js";
import { MAX_OUTPUT_TOKENS } from "../common/workload-schema.js";

/** What sets an arm apart, as it was written: `{ memory: "25%", nodes: "2" }`. */
export type Settings = Record<string, string>;
/** The values to try for each setting. */
export type Matrix = Record<string, string[]>;

/** The command line's engine flags, each of which is a setting too. */
export interface EngineSettings {
  /** In snake case. */
  names: readonly string[];
  /** Throws a TitanError for a bad value. */
  read(name: string, value: string): LoadOptions;
}

export const MAX_CONCURRENCY = 64;

const url = checked(text, (value) => {
  const parsed = URL.canParse(value) ? new URL(value) : undefined;
  if (parsed?.username || parsed?.password || parsed?.search) {
    throw new FaultAt([], "a URL with a password or a query would put it in the results", "Set TITAN_BENCH_API_KEY.");
  }
  if (parsed && /^https?:$/.test(parsed.protocol)) return value;
  throw new FaultAt([], `"${value}" is not a server's URL`, "Write one such as http://studio.local:8080/v1.");
});

const OWN_SETTINGS: Record<string, z.ZodType<string | number>> = {
  model: text,
  leader: text,
  nodes: text,
  start: choice(["warm", "cold"]),
  concurrency: integer(1, MAX_CONCURRENCY),
  url,
  url_model: text,
  family: text,
  split: choice(["fit", "heldout", "all"]),
  length: integer(1, MAX_OUTPUT_TOKENS),
};

/** These choose prompts. Arms that differ in nothing else share a loaded model. */
export const WORKLOAD_SETTINGS: readonly string[] = ["family", "split", "length"];

function settingName(typed: string, engine: EngineSettings): string {
  const names = [...Object.keys(OWN_SETTINGS), ...engine.names];
  const name = names.find((known) => foldKey(known) === foldKey(typed));
  if (name) return name;
  throw new TitanError("invalid_input", `unknown setting "${typed}"`, {
    hint: `Did you mean "${nearest(typed, names)}"? The settings are ${names.join(", ")}.`,
  });
}

function settingValue(name: string, written: unknown, engine: EngineSettings): string {
  const value = name === "nodes" && Array.isArray(written) ? written.map(textOf).join("+") : written;
  const { data, error } = (OWN_SETTINGS[name] ?? text).safeParse(value);
  const issue = error?.issues[0];
  if (issue) {
    const hint = issue.code === "custom" ? issue.params?.hint : undefined;
    throw new TitanError("invalid_input", issue.code === "invalid_type" ? "expected one value" : issue.message, {
      hint,
    });
  }
  if (!OWN_SETTINGS[name]) engine.read(name, String(data));
  return String(data);
}

/** Checks one setting and its values. */
export function readAxis(typed: string, values: readonly unknown[], engine: EngineSettings): [string, string[]] {
  const name = settingName(typed, engine);
  if (values.length === 0) throw new TitanError("invalid_input", "the list is empty", { hint: "Give it a value." });
  return [name, [...new Set(values.map((value) => settingValue(name, value, engine)))]];
}

function axes(engine: EngineSettings, valuesOf: (value: unknown) => unknown[]): z.ZodType<[string, string[]][]> {
  return checked(z.unknown(), (written) => {
    if (written !== null && !isMapping(written)) throw new FaultAt([], "expected settings with values");
    return Object.entries(written ?? {}).map(([typed, value]) =>
      FaultAt.around([typed], () => readAxis(typed, valuesOf(value), engine)),
    );
  });
}

export function matrixSchema(engine: EngineSettings): z.ZodType<Matrix> {
  return axes(engine, (value) => (Array.isArray(value) ? value : [value])).transform(Object.fromEntries);
}

/** Arms by name, each with one value for a setting. */
export function armsSchema(engine: EngineSettings): z.ZodType<Record<string, Settings>> {
  const settings = axes(engine, (value) => [value]).transform((entries) =>
    Object.fromEntries(entries.map(([name, [value = ""]]) => [name, value])),
  );
  return z.record(z.string(), settings);
}

export function engineOptions(settings: Settings, engine: EngineSettings): LoadOptions {
  const own = Object.entries(settings).filter(([name]) => !OWN_SETTINGS[name]);
  return Object.assign({}, ...own.map(([name, value]) => engine.read(name, value)));
}

export function describeSettings(settings: Settings): string {
  return Object.entries(settings)
    .map(([name, value]) => `${name}=${value}`)
    .join(" ");
}
