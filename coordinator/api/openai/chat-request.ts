import { z } from "zod";
import { jsonObject, optional, partError, parts, textPart } from "../http/body.js";
import { MAX_LOGPROBS, MAX_MESSAGES, MAX_TOOLS } from "../limits.js";
import type { Task } from "../prepare/task.js";
import { openAiFields } from "./fields.js";

const refusalPart = z.object({ type: z.literal("refusal"), refusal: z.string() });
const text = parts(z.discriminatedUnion("type", [textPart, refusalPart], { error: partError })).transform((all) =>
  all.map((part) => (part.type === "text" ? part.text : part.refusal)).join("\n"),
);

export const toolName = z.string().regex(/^[\w.:/-]{1,128}$/, "expected 1 to 128 letters, digits, or any of _ . : / -");

/** Templates parse a call's arguments again, so those that were cut off come back as none. */
function parseable(json: string): string {
  try {
    JSON.parse(json);
    return json;
  } catch {
    return "{}";
  }
}

const call = z.object({
  id: optional(z.string()),
  type: z.literal("function").default("function"),
  function: z.object({
    name: z.string(),
    arguments: z.union([z.string().transform(parseable), jsonObject.transform((value) => JSON.stringify(value))]),
  }),
});

const message = z.discriminatedUnion("role", [
  z.object({ role: z.enum(["system", "developer", "user"]), content: text }),
  z.object({ role: z.literal("tool"), content: text, tool_call_id: optional(z.string()), name: optional(z.string()) }),
  z.object({
    role: z.literal("assistant"),
    content: text.nullish().transform((content) => content ?? ""),
    reasoning_content: optional(z.string()),
    tool_calls: optional(z.array(call)).transform((calls) => (calls?.length ? calls : undefined)),
  }),
]);

const tool = z.object({
  type: z.literal("function"),
  function: z.object({ name: toolName, description: optional(z.string()), parameters: optional(jsonObject) }),
});

const responseFormat = z.discriminatedUnion("type", [
  z.object({ type: z.literal("text") }),
  z.object({ type: z.literal("json_object"), schema: optional(jsonObject) }),
  z.object({ type: z.literal("json_schema"), json_schema: z.object({ schema: optional(jsonObject) }) }),
]);

export const chatRequest = openAiFields.extend({
  messages: z.array(message).min(1).max(MAX_MESSAGES),
  tools: optional(z.array(tool).max(MAX_TOOLS)),
  tool_choice: optional(
    z.union([z.enum(["auto", "none", "required"]), z.object({ function: z.object({ name: toolName }) })], {
      error: "expected auto, none, required, or a named function",
    }),
  ),
  functions: optional(z.never("this field is retired; send `tools`")),
  parallel_tool_calls: optional(z.boolean()),
  response_format: optional(responseFormat),
  logprobs: optional(z.boolean()),
  top_logprobs: optional(z.int().min(0).max(MAX_LOGPROBS)),
  reasoning_effort: optional(z.string().max(32)),
  chat_template_kwargs: optional(jsonObject),
  continue_final_message: optional(z.boolean()),
});

function schemaOf(format: z.output<typeof responseFormat> | undefined): object | undefined {
  if (!format || format.type === "text") return undefined;
  return (format.type === "json_object" ? format.schema : format.json_schema.schema) ?? {};
}

export function chatTask(fields: z.output<typeof chatRequest>): Task {
  const { messages, tools = [], tool_choice: choice = "auto", reasoning_effort: effort } = fields;
  const variables = {
    ...(effort && effort !== "none" && { reasoning_effort: effort }),
    ...fields.chat_template_kwargs,
  };
  return {
    input: {
      messages,
      tools: tools.map((each) => each.function),
      toolChoice: typeof choice === "object" ? choice.function : choice,
      parallelCalls: fields.parallel_tool_calls ?? true,
      thinking: effort !== "none" && fields.chat_template_kwargs?.enable_thinking !== false,
      continues: fields.continue_final_message === true && messages.at(-1)?.role === "assistant",
      variables,
    },
    schema: schemaOf(fields.response_format),
    grammar: fields.grammar,
  };
}
