import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { withProbe } from "../../coordinator/inference/model-file.js";
import { Checkpoints } from "../../coordinator/inference/reuse/checkpoints.js";
import { chooseStops, findMarks } from "../../coordinator/inference/reuse/marks.js";
import { packageRoot } from "../../core/paths.js";
import { readLayout } from "../../models/read-layout.js";
import { llamaSource } from "../../native/build-tools/llama.js";
import { startServer } from "../serve/server.js";
import { generatedModel } from "../support/generated-models.js";

const template = (name) => join(llamaSource(), "models", "templates", name);

test.each(["Qwen3.5-4B", "openai-gpt-oss-120b", "MiniMax-M2", "GLM-4.6"])(
  "with the template of %s, a later prompt parts just after a mark",
  async (name) => {
    await withProbe(await readLayout(await generatedModel("olmoe")), { backend: "cpu" }, async (probe) => {
      const tool = { type: "function", function: { name: "greet", description: "Says hi, or héllo.", parameters: {} } };
      const options = { template: readFileSync(template(`${name}.jinja`), "utf8"), toolsJson: JSON.stringify([tool]) };
      const render = async (...texts) => {
        const roles = ["system", "user", "assistant", "user", "assistant", "user"];
        const messages = texts.map((content, at) => ({ role: roles[at], content }));
        const { prompt, syntax } = await probe.applyChatTemplate(JSON.stringify(messages), options);
        const tokens = await probe.tokenize(prompt);
        return { tokens, ...findMarks(probe, tokens, messages, syntax.opening) };
      };
      const { tokens, turns, opening } = await render("Be brief.", "hi", "Yes?", "héllo");
      for (const [mark, later] of [
        [turns[0], await render("Be brief.", "Who?")],
        [turns[2], await render("Be brief.", "hi", "Yes?", "Why?")],
        [opening, await render("Be brief.", "hi", "Yes?", "héllo", "Well.", "So?")],
      ]) {
        const parting = tokens.findIndex((token, at) => token !== later.tokens[at]);
        expect((parting < 0 ? tokens.length : parting) - mark).toSatisfy((gap) => gap >= 0 && gap < 40);
      }
    });
  },
);

test("steps end at marks that are far enough apart, and at fewer where experts stream", () => {
  const marks = { turns: [1000, 1100, 2000, 3000], opening: 3500 };
  const stops = (facts, slots = 16) =>
    chooseStops(marks, { start: 0, parting: 0, streams: false, ...facts }, { slots, spacing: 224 });
  expect(stops({})).toEqual([1000, 2000, 3000, 3500]);
  expect(stops({ streams: true })).toEqual([1000, 3000, 3500]);
  expect(stops({ start: 1000, parting: 1600 })).toEqual([1600, 2000, 3000, 3500]);
  expect(stops({ start: 2900 })).toEqual([3500]);
  expect(stops({ start: 3500 })).toEqual([]);
  expect(stops({}, 0)).toEqual([]);
});

test("a full table gives up a checkpoint that serves nobody, and then the oldest but the system prompt's", () => {
  const [checkpoints, chat] = [new Checkpoints(4), { cells: [] }];
  const grow = (cell, shared = false) => chat.cells.push(cell) && checkpoints.add(chat, [chat], shared);
  const lengths = () => checkpoints.of(chat).map(({ length }) => length);
  for (const cell of [1, 2, 3, 4]) grow(cell, cell === 1);
  chat.cells.pop();
  grow(5);
  expect(lengths()).toEqual([1, 2, 3, 4]);
  grow(6);
  grow(7);
  expect(lengths()).toEqual([1, 4, 5, 6]);
});

const REQUESTS = join(packageRoot, "..", "shared", "inputs", "requests", "hybrid-next-turn.json");

test.skipIf(!existsSync(REQUESTS))(
  "a hybrid reuses its prompt under Qwen3.5's template (needs ../shared)",
  async () => {
    const { chat_template, post, bodies } = JSON.parse(readFileSync(REQUESTS, "utf8"));
    const server = await startServer(await generatedModel("lfm2moe"), ["--chat-template", template(chat_template)]);
    onTestFinished(() => server.stop());
    const usages = [];
    for (const body of bodies) usages.push((await (await server.post(post, body)).json()).usage);
    expect(usages[0].prompt_tokens - usages[1].prompt_tokens_details.cached_tokens).toBeLessThan(40);
  },
);
