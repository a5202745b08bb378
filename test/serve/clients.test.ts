import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { generatedModel } from "../support/generated-models.js";
import { saying, startServer, TOOL_TEMPLATE } from "./server.js";

let server;
beforeAll(async () => {
  const model = await generatedModel("qwen3moe", { layers: 2 });
  server = await startServer(model, ["--local-workers", 2, "--chat-template", TOOL_TEMPLATE]);
});
afterAll(() => server.stop());

const messages = [{ role: "user", content: "What is the weather?" }];
const parameters = {
  type: "object",
  properties: { city: { type: "string", maxLength: 8 }, days: { type: "integer", minimum: 1, maximum: 9 } },
  required: ["city", "days"],
  additionalProperties: false,
};
const call = (city, days) =>
  `<tool_call>\n<function=forecast>\n<arg=city>\n${city}\n</arg>\n<arg=days>\n${days}\n</arg>\n</function>\n</tool_call>`;
const TWO_CALLS = `<think>Two cities.</think>Looking.${call("Köln", 3)}${call("1984", 7)}`;
const TWO_INPUTS = [
  { city: "Köln", days: 3 },
  { city: "1984", days: 7 },
];

/** The client's own helper assembles a stream, and keeps only the last piece of a field that it does not know. */
async function streamedChat(request) {
  let reasoning = "";
  const stream = server.openai.chat.completions.stream({ ...request, stream_options: { include_usage: true } });
  stream.on("chunk", ({ choices }) => {
    reasoning += choices[0]?.delta.reasoning_content ?? "";
  });
  const completion = await stream.finalChatCompletion();
  completion.choices[0].message.reasoning_content = reasoning || undefined;
  return completion;
}

describe.each([false, true])("OpenAI, stream: %s", (stream) => {
  const tools = [{ type: "function", function: { name: "forecast", parameters } }];
  const chat = async (fields) => {
    const request = { model: "tiny", messages, seed: 1, ...fields };
    const completion = await (stream ? streamedChat(request) : server.openai.chat.completions.create(request));
    return { ...completion.choices[0], usage: completion.usage, choices: completion.choices };
  };

  test("two calls arrive as tool_calls with typed arguments, and their results can be sent back", async () => {
    const { message, finish_reason, usage } = await chat({ tools, ...saying(TWO_CALLS) });
    expect([finish_reason, message.content, message.reasoning_content]).toEqual([
      "tool_calls",
      "Looking.",
      "Two cities.",
    ]);
    expect(message.tool_calls.map((each) => JSON.parse(each.function.arguments))).toEqual(TWO_INPUTS);
    expect(new Set(message.tool_calls.map(({ id }) => id)).size).toBe(2);
    const results = message.tool_calls.map(({ id }) => ({ role: "tool", tool_call_id: id, content: "rain" }));
    const next = await chat({ tools, messages: [...messages, message, ...results], ...saying("Rain.") });
    expect([next.finish_reason, next.message.content]).toEqual(["stop", "Rain."]);
    expect(next.usage.prompt_tokens_details.cached_tokens).toBeGreaterThanOrEqual(usage.prompt_tokens);
  });

  test("a limit inside a call ends with length", async () => {
    const { message, finish_reason } = await chat({
      tools,
      max_completion_tokens: 52,
      ...saying(call("Constantinople", 3)),
    });
    expect([finish_reason, message.content || ""]).toEqual(["length", ""]);
    expect(message.tool_calls[0].function.arguments).toMatch(/^\{"city":"C\w*$/);
  });

  test("reasoning that is cut off stays out of the content", async () => {
    for (const max_tokens of [3, 12, 19]) {
      const { message, finish_reason } = await chat({ max_tokens, ...saying("<think>QQQQQQQQQ</think>Yes") });
      expect([finish_reason, message.content || ""]).toEqual(["length", ""]);
      expect(message.reasoning_content ?? "").toMatch(max_tokens > 3 ? /^Q+$/ : /^$/);
    }
  });

  test("a character split over tokens and a stop string split over chunks come out right", async () => {
    const { message, finish_reason } = await chat({
      stop: ["ENDING", "終わり"],
      ...saying("é😀 END 終わ 終わり more"),
    });
    expect([finish_reason, message.content]).toEqual(["stop", "é😀 END 終わ "]);
    expect((await chat({ max_tokens: 4, ...saying("é😀") })).message.content).toBe("é");
  });

  test("a JSON schema holds the content to its form", async () => {
    const response_format = { type: "json_schema", json_schema: { name: "weather", schema: parameters } };
    const { message } = await chat({ response_format, reasoning_effort: "none", max_tokens: 900 });
    expect(JSON.parse(message.content)).toEqual({ city: expect.any(String), days: expect.any(Number) });
  });

  test("logprobs, logit_bias, seeds, n and parts", async () => {
    const letterA = 3 + 65;
    const biased = await chat({ max_tokens: 3, logprobs: true, top_logprobs: 2, logit_bias: { [letterA]: 100 } });
    expect(biased.message.content).toBe("AAA");
    expect(biased.logprobs.content.map(({ token, bytes }) => [token, bytes])).toEqual(Array(3).fill(["A", [65]]));
    const [{ logprob, top_logprobs: top }] = biased.logprobs.content;
    expect([logprob <= top[0].logprob, top[1].logprob <= top[0].logprob, top[0].logprob < 0]).toEqual([
      true,
      true,
      true,
    ]);

    const free = { max_tokens: 6, temperature: 2, grammar: "root ::= [a-z]+", ignore_eos: true };
    const inParts = [{ role: "user", content: [{ type: "text", text: messages[0].content }] }];
    const [first, second, both] = [
      await chat(free),
      await chat({ ...free, messages: inParts }),
      await chat({ ...free, n: 2 }),
    ];
    expect(second.message.content).toBe(first.message.content);
    expect(both.choices[1].message.content).not.toBe(both.choices[0].message.content);
    expect(both.usage).toMatchObject({ prompt_tokens: first.usage.prompt_tokens, completion_tokens: 12 });
  });

  test("completions take several prompts, as text or tokens", async () => {
    const request = { model: "tiny", prompt: ["One ", [3 + 65, 3 + 32]], echo: true, stop: "!", ...saying("ñu!x") };
    const result = await server.openai.completions.create({ ...request, stream });
    const texts = ["", ""];
    for await (const { choices } of stream ? result : [result])
      for (const { index, text } of choices) texts[index] += text;
    expect(texts).toEqual(["One ñu", "A ñu"]);
  });
});

describe.each([false, true])("Anthropic, stream: %s", (stream) => {
  const tools = [{ name: "forecast", input_schema: parameters }];
  const thinking = { type: "enabled", budget_tokens: 1024 };
  const create = (fields) => {
    const request = { model: "tiny", max_tokens: 500, messages, seed: 1, ...fields };
    return stream
      ? server.anthropic.messages.stream(request).finalMessage()
      : server.anthropic.messages.create(request);
  };

  test("thinking, text and two tool_use blocks, whose results can be sent back", async () => {
    const { content, stop_reason, usage } = await create({
      tools,
      thinking,
      system: "Be brief.",
      ...saying(TWO_CALLS),
    });
    expect(stop_reason).toBe("tool_use");
    expect(content).toMatchObject([
      { type: "thinking", thinking: "Two cities." },
      { type: "text", text: "Looking." },
      ...TWO_INPUTS.map((input) => ({ type: "tool_use", name: "forecast", input })),
    ]);
    const results = content.slice(2).map(({ id }) => ({ type: "tool_result", tool_use_id: id, content: "rain" }));
    const turns = [...messages, { role: "assistant", content }, { role: "user", content: results }];
    const request = { tools, system: [{ type: "text", text: "Be brief." }], messages: turns };
    const next = await create({ ...request, ...saying("Rain.") });
    expect(next).toMatchObject({ stop_reason: "end_turn", content: [{ type: "text", text: "Rain." }] });
    expect(next.usage.cache_read_input_tokens).toBeGreaterThanOrEqual(
      usage.input_tokens + usage.cache_read_input_tokens,
    );
    const counted = await server.anthropic.messages.countTokens({ model: "tiny", ...request });
    expect(counted.input_tokens).toBe(next.usage.input_tokens + next.usage.cache_read_input_tokens);
  });

  test("a thinking budget ends the reasoning, and a forced call follows", async () => {
    const opened = [...messages, { role: "assistant", content: [{ type: "thinking", thinking: "So" }] }];
    const request = { messages: opened, thinking: { type: "enabled", budget_tokens: 8 }, tool_choice: { type: "any" } };
    const { content } = await create({ ...request, tools, max_tokens: 60 });
    expect(content.map(({ type }) => type)).toEqual(["thinking", "tool_use"]);
    expect(content[0].thinking.length).toBeLessThan(50);
  });

  test("limits, stop sequences and a prefilled answer", async () => {
    const cut = await create({ tools, max_tokens: 52, ...saying(call("Constantinople", 3)) });
    expect(cut).toMatchObject({
      stop_reason: "max_tokens",
      content: [{ type: "tool_use" }],
      usage: { output_tokens: 52 },
    });
    const thought = await create({ thinking, max_tokens: 12, ...saying("<think>QQQQQQQQQ</think>Yes") });
    expect(thought.content.map(({ type }) => type)).toEqual(["thinking"]);
    const prefilled = [...messages, { role: "assistant", content: "It is" }];
    const stopped = await create({ messages: prefilled, stop_sequences: ["x", "😀!"], ...saying(" é😀 😀!x") });
    expect(stopped).toMatchObject({ stop_reason: "stop_sequence", stop_sequence: "😀!", content: [{ text: " é😀 " }] });
  });
});

test("both clients list the model, and the workers did the work", async () => {
  expect((await server.openai.models.list()).data).toMatchObject([{ id: "tiny", object: "model" }]);
  expect(await server.anthropic.models.retrieve("tiny")).toMatchObject({ id: "tiny", type: "model" });
  const { choices } = await server.openai.completions.create({
    model: "TINY",
    prompt: "a",
    logprobs: 1,
    ...saying("XY"),
  });
  expect(choices[0].logprobs).toMatchObject({ tokens: ["X", "Y"], text_offset: [0, 1] });
  const { nodes } = await server.status();
  expect(nodes.slice(1).map(({ expert_rows }) => expert_rows > 0)).toEqual([true, true]);
  expect(server.output.stderr).not.toMatch(/weather|Köln/);
});
