import { z } from "zod";
import type { Message } from "../../coordinator/inference/prompt.js";
import { textOf } from "../../core/text-of.js";
import type { YamlFormat } from "../../core/yaml-file.js";
import { checked, choice, FaultAt, foldKey, integer, isMapping, mapping, text } from "../../core/yaml-schema.js";
import type { FollowUp, Workload, WorkloadPrompt } from "./workload.js";

export const DEFAULT_OUTPUT_LENGTHS: number[] = [64];
export const MAX_OUTPUT_TOKENS = 65_536;
export const MAX_PROMPTS = 100_000;
const ROLES = ["system", "user", "assistant"] as const;

type Turns = Pick<WorkloadPrompt, "input" | "followUps">;

/** One value, or a list of them. */
export function oneOrMore<T>(item: z.ZodType<T>): z.ZodType<T[]> {
  return z.preprocess(
    (value) => (Array.isArray(value) || value === undefined ? value : [value]),
    z.array(item).min(1, "the list is empty"),
  );
}

export function fieldOf(value: Record<string, unknown>, ...names: string[]): unknown {
  const entries = Object.entries(value);
  return names.map((name) => entries.find(([key]) => foldKey(key) === name)?.[1]).find((found) => found != null);
}

function readText(value: unknown, path: PropertyKey[]): string {
  const parts = isMapping(value) ? fieldOf(value, "parts") : undefined;
  if (Array.isArray(parts) && parts.length > 0 && !parts.some(isMapping)) {
    return parts.map((part) => readText(part, path).trimEnd()).join("\n\n");
  }
  if (typeof value === "object" && value !== null) {
    throw new FaultAt(path, "expected text", "Put quotes around a prompt that holds a colon.");
  }
  if (String(value ?? "").trim() === "") throw new FaultAt(path, "the prompt is empty", "Write it, or remove it.");
  return String(value);
}

function readMessage(value: unknown, path: PropertyKey[]): Message {
  const named = isMapping(value) ? fieldOf(value, "role") : undefined;
  if (!isMapping(value) || named === undefined) return { role: "user", content: readText(value, path) };
  const role = ROLES.find((known) => known === textOf(named).toLowerCase());
  if (!role) throw new FaultAt(path, `unknown role "${textOf(named)}"`, `Choose from ${ROLES.join(", ")}.`);
  return { role, content: readText(fieldOf(value, "content"), path) };
}

const isRetry = (turn: unknown): boolean => isMapping(turn) && fieldOf(turn, "retry") === true;

/**
 * A prompt is text, or under the chat template a list of turns: the user's as text, any with role and content, or
 * `{ retry: true }`.
 */
export function readPrompt(value: unknown, chat: boolean, path: PropertyKey[]): Turns {
  const turns = isMapping(value) ? (fieldOf(value, "turns", "messages") ?? value) : value;
  if (!chat) {
    if (Array.isArray(turns)) throw new FaultAt(path, "several turns need the chat template", "Add template: chat.");
    return { input: readText(turns, path), followUps: [] };
  }
  const read = (turn: unknown, at: number): Message | undefined =>
    isRetry(turn) ? undefined : readMessage(turn, [...path, at]);
  const messages = (Array.isArray(turns) ? turns : [turns]).map(read);
  const asked = messages.findLastIndex((message) => message && message.role !== "user") + 1;
  if (asked === messages.length) throw new FaultAt(path, "the last turn must be the user's", "Add a question.");
  const early = messages.indexOf(undefined);
  if (early >= 0 && early <= asked) {
    throw new FaultAt([...path, early], "the model has given no answer to retry", "Move it after a question.");
  }
  return {
    input: messages.slice(0, asked + 1) as Message[],
    followUps: messages.slice(asked + 1).map((message): FollowUp => message?.content ?? { retry: true }),
  };
}

const family = z.preprocess(
  (value) => (Array.isArray(value) ? { heldout: value } : (value ?? {})),
  mapping({
    description: z.unknown().optional(),
    fit: z.array(z.unknown()).optional(),
    heldout: z.array(z.unknown()).optional(),
  }),
);

export const WORKLOAD_KEYS = {
  name: text.optional(),
  description: z.unknown().optional(),
  template: choice(["raw", "chat"]).optional(),
  output_lengths: oneOrMore(integer(1, MAX_OUTPUT_TOKENS)).optional(),
  families: z.record(z.string(), family),
};

export function toWorkload(file: z.output<z.ZodObject<typeof WORKLOAD_KEYS>>): Workload {
  const { template, output_lengths = DEFAULT_OUTPUT_LENGTHS, families } = file;
  const prompts = Object.entries(families).flatMap(([name, splits]) => {
    if (!splits.fit?.length && !splits.heldout?.length) {
      throw new FaultAt(["families", name], "the family is empty", "List prompts under fit or heldout, or remove it.");
    }
    return (["fit", "heldout"] as const).flatMap((split) =>
      (splits[split] ?? []).map((value, at) => ({
        id: `${name}/${split}/${at + 1}`,
        family: name,
        split,
        ...readPrompt(value, template === "chat", ["families", name, split, at]),
      })),
    );
  });
  if (prompts.length === 0) throw new FaultAt(["families"], "there is no family", "Add one, with its prompts.");
  if (prompts.length > MAX_PROMPTS) throw new FaultAt(["families"], `over ${MAX_PROMPTS} prompts`, "Keep fewer.");
  return { outputLengths: [...new Set(output_lengths)], prompts };
}

export const WORKLOAD_FORMAT: YamlFormat<Workload> = {
  what: "workload",
  version: 1,
  schema: checked(mapping(WORKLOAD_KEYS), toWorkload),
};
