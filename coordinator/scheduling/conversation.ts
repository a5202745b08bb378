import { log } from "../../core/log.js";
import type { LoadedModel } from "../inference/loaded-model.js";
import { type Message, makePrompt, type Prompt } from "../inference/prompt.js";
import { type GenerateRequest, type Generation, generate } from "./generate.js";

/** The part of the context that old turns must leave for the answer. */
const ANSWER_ROOM = 1 / 8;

/** A chat. Each turn computes only what is new. */
export class Conversation {
  readonly #model: LoadedModel;
  readonly #opening: Message[];
  #turns: Message[] = [];

  constructor(model: LoadedModel, system?: string) {
    this.#model = model;
    this.#opening = system === undefined ? [] : [{ role: "system", content: system }];
  }

  clear(): void {
    this.#turns = [];
  }

  /** An answer that is interrupted stays in the conversation as far as it came. A failure before it changes nothing. */
  async answer(content: string, request: Omit<GenerateRequest, "prompt">): Promise<Generation> {
    const turns: Message[] = [...this.#turns, { role: "user", content }];
    const prompt = await this.#promptThatFits(turns);
    const answer: Message = { role: "assistant", content: "" };
    const onText = (text: string): void => {
      answer.content += text;
      request.onText?.(text);
    };
    try {
      return await generate(this.#model, { ...request, prompt, onText });
    } finally {
      if (answer.content) {
        if (turns.length <= this.#turns.length) log.warn("the context was full, so the oldest turns were forgotten");
        this.#turns = [...turns, answer];
      }
    }
  }

  /** Removes the oldest turns as needed. */
  async #promptThatFits(turns: Message[]): Promise<Prompt> {
    const room = this.#model.plan.context.contextTokens * (1 - ANSWER_ROOM);
    for (; ; turns.splice(0, 2)) {
      const prompt = await makePrompt(this.#model.engine, [...this.#opening, ...turns]);
      if (prompt.tokens.length <= room || turns.length === 1) return prompt;
    }
  }
}
