import type { AnswerSyntax, Constraint, ToolChoice } from "../../../native/chat.js";
import type { Marks } from "../../inference/reuse/marks.js";

/** Both APIs' messages and tools come to this, which is the form that chat templates take. */
export interface ChatMessage {
  role: "system" | "developer" | "user" | "assistant" | "tool" | "tool_response";
  content: string;
  reasoning_content?: string | undefined;
  tool_calls?:
    | { id?: string | undefined; type: "function"; function: { name: string; arguments: string } }[]
    | undefined;
  tool_call_id?: string | undefined;
  name?: string | undefined;
}

export interface Tool {
  name: string;
  description?: string | undefined;
  parameters?: object | undefined;
}

export interface Chat {
  messages: ChatMessage[];
  tools: Tool[];
  toolChoice: ToolChoice | { name: string };
  parallelCalls: boolean;
  /** Absent leaves it to the template. */
  thinking?: boolean | undefined;
  thinkingBudget?: number | undefined;
  /** The answer goes on from the last message, which is the assistant's. */
  continues: boolean;
  variables?: Record<string, unknown> | undefined;
}

/** What a client asks the model to continue, and the form that the answer must have. */
export interface Task {
  input: Chat | string | number[];
  schema?: object | undefined;
  /** GBNF for the whole answer, in place of the grammar that tools or a schema would give. */
  grammar?: string | undefined;
  /** The prompt is only to be counted, so it may be longer than the context. */
  countOnly?: boolean | undefined;
}

/** A task as the engine takes it. */
export interface Prepared {
  tokens: number[];
  marks?: Marks | undefined;
  stops: string[];
  constraint?: Constraint | undefined;
  /** Absent if the answer is plain text. */
  syntax?: AnswerSyntax | undefined;
  /** The text that the parser is to see for a control token. Other control tokens have none. */
  spellings: Record<number, string>;
}
