import { existsSync } from "node:fs";
import { expandHome } from "../core/paths.js";
import type { Settings } from "../lab/tune/settings.js";
import { settingNames } from "./settings.js";

/**
 * Reads MODEL, MODEL,NAME=VALUE,... or NAME=VALUE,... A part without a known name belongs to the part before it,
 * since both paths and lists of nodes may hold commas.
 */
export function parseVariant(text: string): { model: string | undefined; settings: Settings } {
  if (existsSync(expandHome(text))) return { model: text, settings: {} };
  const names = settingNames();
  const model: string[] = [];
  const settings: Settings = {};
  let last: string | undefined;
  for (const part of text.split(",")) {
    const [, typed = "", value] = /^\s*(?:--)?([\w-]+)\s*(?:=\s*(.*?))?\s*$/s.exec(part) ?? [];
    const name = typed
      .toLowerCase()
      .replaceAll("_", "-")
      .replace(/^bias$/, "route-bias");
    const inPath = !names.includes(name) && last === undefined && /\.gguf$|\//i.test(part);
    if ((value !== undefined && !inPath) || names.includes(name)) {
      settings[name] = value ?? true;
      last = name;
    } else if (last === undefined) model.push(part);
    else settings[last] = `${settings[last]},${part}`;
  }
  return { model: model.length > 0 ? model.join(",") : undefined, settings };
}
