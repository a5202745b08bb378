// A long chat's time to the first token, in its first and second turn: npx tsx benchmarks/serve-second-turn.ts [ROUNDS]
import { availableParallelism } from "node:os";
import { startServer } from "../test/serve/server.js";
import { spread } from "./support/rounds.js";
import { benchModel, sized } from "./support/tiny.js";

const [rounds = sized(3, 1)] = process.argv.slice(2).map(Number);
const flags = ["--placement", "local", "--ctx", 4096, "--threads", sized(availableParallelism(), 1)];
const server = await startServer(await benchModel("q4_0"), flags, { cwd: process.cwd() });

async function turn(messages) {
  const startMs = performance.now();
  const request = { messages, max_tokens: 24, temperature: 0, stream_options: { include_usage: true } };
  let firstMs;
  const stream = server.openai.chat.completions.stream(request).once("content", () => {
    firstMs = performance.now() - startMs;
  });
  const { choices, usage } = await stream.finalChatCompletion();
  return { firstMs, usage, message: choices[0].message };
}

const pairs = [];
for (let round = 0; round < rounds; round++) {
  const line = (day) => `On day ${day} the gauge at the bridge read ${(day * 37 + round) % 90} cm.`;
  const log = `Log ${round}.\n${Array.from({ length: sized(107, 2) }, (_, day) => line(day)).join("\n")}`;
  const opening = [{ role: "user", content: `${log}\nWhat is this log about?` }];
  const first = await turn(opening);
  const second = await turn([...opening, first.message, { role: "user", content: "What did it read on day 3?" }]);
  console.log(JSON.stringify([first.usage, second.usage]));
  pairs.push([first.firstMs, second.firstMs]);
}
console.log(`first turn, ms: ${spread(pairs.map(([first]) => first))}`);
console.log(`second turn, ms: ${spread(pairs.map(([, second]) => second))}`);
console.log(`ratio: ${spread(pairs.map(([first, second]) => first / second))}`);
await server.stop();
