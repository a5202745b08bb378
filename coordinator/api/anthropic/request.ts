import { z } from "zod";
import { jsonObject, optional, partError, parts, textPart } from "../http/body.js";
import { MAX_MESSAGES, MAX_TOOLS } from "../limits.js";
import { toolName } from "../openai/chat-request.js";
import { samplingFields, stopList, tokenLimit } from "../openai/fields.js";
import type { ChatMessage, Task } from "../prepare/task.js";

const text = parts(z.discriminatedUnion("type", [textPart], { error: partError })).transform((all) =>
  all.map((part) => part.text).join("\n"),
);

const block = z.discriminatedUnion(
  "type",
  [
    textPart,
    z.object({ type: z.literal("thinking"), thinking: z.string() }),
    z.object({ type: z.literal("redacted_thinking") }),
    z.object({ type: z.literal("tool_use"), id: z.string(), name: z.string(), input: jsonObject }),
    z.object({
      type: z.literal("tool_result"),
      tool_use_id: z.string(),
      content: optional(text),
      is_error: optional(z.boolean()),
    }),
  ],
  { error: partError },
);

const message = z.object({ role: z.enum(["user", "assistant", "system"]), content: parts(block) });

const tool = z.object({
  type: optional(z.literal("custom", "this server runs no tools of its own; give each tool an input_schema")),
  name: toolName,
  description: optional(z.string()),
  input_schema: jsonObject,
});

const serial = { disable_parallel_tool_use: optional(z.boolean()) };
const toolChoice = z.discriminatedUnion("type", [
  z.object({ type: z.enum(["auto", "any", "none"]), ...serial }),
  z.object({ type: z.literal("tool"), name: toolName, ...serial }),
]);

const format = optional(z.object({ type: z.literal("json_schema"), schema: jsonObject }));

export const messagesRequest = z.object({
  ...samplingFields,
  max_tokens: tokenLimit,
  stop_sequences: optional(stopList),
  system: optional(text),
  messages: z.array(message).min(1).max(MAX_MESSAGES),
  tools: optional(z.array(tool).max(MAX_TOOLS)),
  tool_choice: optional(toolChoice),
  thinking: optional(z.object({ type: z.string(), budget_tokens: optional(z.int32().min(0)) })),
  output_config: optional(z.object({ format })),
  output_format: format,
});

/** Tools' results become messages of their own, ahead of the text that came with them. */
function messagesOf({ role, content: blocks }: z.output<typeof message>): ChatMessage[] {
  const results = blocks
    .filter((each) => each.type === "tool_result")
    .map(
      ({ tool_use_id, content = "", is_error }): ChatMessage => ({
        role: "tool",
        tool_call_id: tool_use_id,
        content: is_error ? `Error: ${content}` : content,
      }),
    );
  const calls = blocks
    .filter((each) => each.type === "tool_use")
    .map(({ id, name, input }) => ({
      id,
      type: "function" as const,
      function: { name, arguments: JSON.stringify(input) },
    }));
  const content = blocks.flatMap((each) => (each.type === "text" ? [each.text] : [])).join("\n");
  const reasoning = blocks.flatMap((each) => (each.type === "thinking" ? [each.thinking] : [])).join("\n");
  if (results.length > 0 && content === "") return results;
  const own = { role, content, reasoning_content: reasoning || undefined };
  return [...results, { ...own, tool_calls: calls.length > 0 ? calls : undefined }];
}

export function messagesTask(fields: z.output<typeof messagesRequest>): Task {
  const { system, tools = [], tool_choice: choice, thinking } = fields;
  const messages = fields.messages.flatMap(messagesOf);
  const last = messages.at(-1);
  return {
    input: {
      messages: system ? [{ role: "system", content: system }, ...messages] : messages,
      tools: tools.map(({ name, description, input_schema }) => ({ name, description, parameters: input_schema })),
      toolChoice:
        choice?.type === "tool"
          ? { name: choice.name }
          : choice?.type === "any"
            ? "required"
            : (choice?.type ?? "auto"),
      parallelCalls: !choice?.disable_parallel_tool_use,
      thinking: thinking !== undefined && thinking.type !== "disabled",
      thinkingBudget: thinking?.budget_tokens,
      continues: last?.role === "assistant" && !last.tool_calls,
    },
    schema: (fields.output_config?.format ?? fields.output_format)?.schema,
    grammar: fields.grammar,
  };
}
