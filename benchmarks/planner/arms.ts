// Runs inside the coordinator's namespace: arms.ts MODEL PROMPT TOKENS FLAGS...
// For each string of flags, it plans, loads, warms up, answers, and prints the prediction and the run as a JSON line.
import { Command } from "commander";
import { addEngineFlags } from "../../cli/engine-flags.js";
import { withModel } from "../../cli/open-model.js";
import { makePrompt } from "../../coordinator/inference/prompt.js";
import { generate } from "../../coordinator/scheduling/generate.js";
import { runRecord } from "../../coordinator/scheduling/run-record.js";

const [path, content, maxTokens, ...arms] = process.argv.slice(2);
const input = [{ role: "user", content }];
const tailor = async (probe) => ({ promptTokens: (await makePrompt(probe, input)).tokens.length });

for (const [at, arm] of arms.entries()) {
  const flags = addEngineFlags(new Command()).parse(arm.split(" "), { from: "user" }).opts();
  await withModel(path, { speculate: "off", ...flags, tailor, measure: at === 0 ? "afresh" : true }, async (model) => {
    const answer = async (prompt, count) =>
      generate(model, {
        reuse: false,
        prompt: await makePrompt(model.engine, prompt),
        maxTokens: count,
        ignoreEnd: true,
        sampling: { temperature: 0 },
      });
    await model.settle();
    await answer("The weather in spring", 8);
    const run = await runRecord(model, await answer(input, Number(maxTokens)));
    const { prediction, facts, stages } = model.topology.placement;
    console.log(JSON.stringify({ arm, prediction, facts, stages, run }));
  });
}
