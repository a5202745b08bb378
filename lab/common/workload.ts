import { existsSync } from "node:fs";
import { basename, extname, join } from "node:path";
import type { Message } from "../../coordinator/inference/prompt.js";
import { TitanError } from "../../core/errors.js";
import { nearest, sameName } from "../../core/nearest.js";
import { packageRoot } from "../../core/paths.js";
import { readTextFile } from "../../core/text-file.js";
import { MiB } from "../../core/units.js";
import { parseYaml } from "../../core/yaml-file.js";
import { parsePromptLines } from "./prompt-lines.js";
import { WORKLOAD_FORMAT } from "./workload-schema.js";

export const SHIPPED_WORKLOAD: string = join(packageRoot, "workloads", "default.yaml");
/** The shipped workloads that a name stands for, in place of a path. */
const NAMED_WORKLOADS = new Map([["agent", join(packageRoot, "workloads", "agent.yaml")]]);
const MAX_WORKLOAD_BYTES = 32 * MiB;

/** Predictors and hot sets learn from `fit`, and are judged on `heldout`. */
export type Split = "fit" | "heldout";

/** A later turn of the user. A retry drops the last answer, and asks for it again. */
export type FollowUp = string | { retry: true };

export interface WorkloadPrompt {
  /** Such as `code/heldout/2`. */
  id: string;
  family: string;
  split: Split;
  /** For `makePrompt`: text under the raw template, messages under the chat template. */
  input: string | Message[];
  /** Each is sent once the turn before it has been answered. */
  followUps: FollowUp[];
}

export interface Workload {
  /** Tokens to generate. */
  outputLengths: number[];
  prompts: WorkloadPrompt[];
}

export async function readWorkloadText(path: string): Promise<string> {
  const text = await readTextFile(path, "workload", MAX_WORKLOAD_BYTES);
  if (!text.includes("\0")) return text;
  throw new TitanError("invalid_input", `${path} is not text`, { hint: "Name a YAML, JSONL or text file." });
}

/** Whether a file is YAML or JSON, as opposed to a prompt on each line or a JSON list of prompts. */
export function isStructured(text: string, path: string): boolean {
  const isList = /^[ \t]*[^\s#/`]/m.exec(text)?.[0].endsWith("[");
  if (isList && /^\.json$/i.test(extname(path))) return false;
  return /^\.(ya?ml|json)$/i.test(extname(path)) || /^(families|matrix|arms)\s*:/im.test(text);
}

/** Reads a workload in YAML or JSON, JSON Lines, or plain text with a prompt on each line. */
export async function loadWorkload(name: string = SHIPPED_WORKLOAD): Promise<Workload> {
  const path = existsSync(name) ? name : (NAMED_WORKLOADS.get(name.toLowerCase()) ?? name);
  const text = await readWorkloadText(path);
  if (isStructured(text, path)) return parseYaml(text, path, WORKLOAD_FORMAT);
  return parsePromptLines(text, path, basename(path, extname(path)));
}

export function familiesOf({ prompts }: Workload): string[] {
  return [...new Set(prompts.map(({ family }) => family))];
}

export interface PromptChoice {
  /** Every family, if absent. */
  families?: readonly string[] | undefined;
  split?: Split | "all" | undefined;
  /** The most prompts. They are dealt from the families in turn. */
  limit?: number | undefined;
}

/** Never returns an empty list: an unknown family, or one with no prompt in the split, is refused. */
export function selectPrompts(workload: Workload, choice: PromptChoice = {}): WorkloadPrompt[] {
  const { families, split = "all", limit = Infinity } = choice;
  const known = familiesOf(workload);
  const inSplit = workload.prompts.filter((prompt) => split === "all" || prompt.split === split);
  const empty = (what: string): TitanError =>
    new TitanError("invalid_input", `${what} has no ${split} prompts`, { hint: "Add some, or choose another split." });
  for (const name of families ?? []) {
    if (!known.some((family) => sameName(family, name))) {
      throw new TitanError("invalid_input", `the workload has no family "${name}"`, {
        hint: `Did you mean "${nearest(name, known)}"? Choose from ${known.slice(0, 20).join(", ")}.`,
      });
    }
    if (!inSplit.some(({ family }) => sameName(family, name))) throw empty(`the family ${name}`);
  }
  const chosen = inSplit.filter(({ family }) => families?.some((name) => sameName(family, name)) ?? true);
  if (chosen.length === 0) throw empty("the workload");
  const dealt = new Map<string, number>();
  const ranked = chosen.map((prompt) => {
    const rank = dealt.get(prompt.family) ?? 0;
    dealt.set(prompt.family, rank + 1);
    return { prompt, rank };
  });
  ranked.sort((a, b) => a.rank - b.rank);
  return ranked.slice(0, limit).map(({ prompt }) => prompt);
}
