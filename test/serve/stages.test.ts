import { expect, onTestFinished, test } from "vitest";
import { generatedModel } from "../support/generated-models.js";
import { startServer } from "./server.js";

test("on stages, requests run together, a client may leave, and a prefix is reused", async () => {
  const server = await startServer(await generatedModel("olmoe", { layers: 6 }), [
    "--local-workers",
    2,
    "--placement",
    "stages",
  ]);
  onTestFinished(() => server.stop());
  const request = (prompt, more) => ({ model: "tiny", prompt, max_tokens: 12, temperature: 0, ...more });
  const prompts = ["one", "two", "three", "four"].map((word) => `${word} `.repeat(60));

  const leaving = await server.openai.completions.create(request("five", { stream: true, max_tokens: 3000 }));
  const together = Promise.all(prompts.map((prompt) => server.openai.completions.create(request(prompt))));
  for await (const _ of leaving) break;
  const answers = await together;
  expect(answers.map(({ usage }) => usage.completion_tokens)).toEqual([12, 12, 12, 12]);

  const again = await server.openai.completions.create(request(prompts[3]));
  expect(again.usage.prompt_tokens_details.cached_tokens).toBe(again.usage.prompt_tokens - 1);
  expect(again.choices[0].text[0]).toBe(answers[3].choices[0].text[0]);
  expect((await server.get("/health")).status).toBe(200);
});
