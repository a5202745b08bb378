import { basename } from "node:path";
import type { LoadOptions } from "../../coordinator/inference/options.js";

/** Flags of `titan run` without their dashes, and their values as a user would type them. */
export type Settings = Record<string, string | true>;

/** The command line owns the flags' parsers, and passes them. */
export type ParseSettings = (settings: Settings) => LoadOptions;

/** One way to run a goal. */
export interface Candidate {
  /** The path of the model or of one of its variants. */
  variant: string;
  settings: Settings;
}

/** Values that say the same as leaving the flag out. */
const DEFAULTS: Settings = { placement: "auto", wire: "fast", "prefetch-width": "auto", "route-bias": "0" };

/** Equal settings get equal keys in the same order. */
export function canonical(settings: Settings): Settings {
  const set = Object.entries(settings).filter(
    ([name, value]) =>
      String(value)
        .toLowerCase()
        .replace(/^0\.0*$/, "0") !== DEFAULTS[name],
  );
  return Object.fromEntries(set.sort(([a], [b]) => a.localeCompare(b)));
}

export function without(settings: Settings, ...names: string[]): Settings {
  return Object.fromEntries(Object.entries(settings).filter(([name]) => !names.includes(name)));
}

export const keyOf = ({ variant, settings }: Candidate): string => JSON.stringify([variant, settings]);

export const biasOf = ({ settings }: Candidate): number => Number(settings["route-bias"] ?? 0);

/** How the candidate differs from the baseline, such as `q4.gguf` and `threads=4`. */
export function changesOf(candidate: Candidate, baseline: Candidate): string[] {
  const names = [...new Set([...Object.keys(candidate.settings), ...Object.keys(baseline.settings)])];
  const implied = candidate.settings.placement === "local" ? ["nodes", "local-workers"] : [];
  const changed = names.filter(
    (name) => candidate.settings[name] !== baseline.settings[name] && !implied.includes(name),
  );
  return [
    ...(candidate.variant === baseline.variant ? [] : [basename(candidate.variant)]),
    ...changed.map((name) => `${name}=${candidate.settings[name] ?? "default"}`),
  ];
}

export function nameOf(candidate: Candidate, baseline: Candidate): string {
  return `${changesOf(candidate, baseline).join(", ") || "the defaults"}${biasOf(candidate) > 0 ? " (lossy)" : ""}`;
}
