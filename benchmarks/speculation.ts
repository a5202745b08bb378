// Decoding with n-gram speculation against decoding without, on code edits and on prose.
// npx tsx benchmarks/speculation.ts [MODEL] [ROUNDS] [SET-UP...]

import { makePrompt } from "../coordinator/inference/prompt.js";
import { MAX_DRAFTED } from "../coordinator/inference/speculation/depth.js";
import { NGRAM_DRAFTER } from "../coordinator/inference/speculation/drafter.js";
import { Speculator } from "../coordinator/inference/speculation/speculator.js";
import { generate, generationRate } from "../coordinator/scheduling/generate.js";
import { sum } from "../core/statistics.js";
import { EDITS } from "./compare/edits.js";
import { loadSettled } from "./support/feeding.js";
import { interleave, ratios, spread } from "./support/rounds.js";
import { benchModel, sized } from "./support/tiny.js";

const TEXTS = {
  "code edits": EDITS,
  prose: [
    "Write a story about a lighthouse keeper who finds a letter.",
    "Explain why the sky is blue and why sunsets are red.",
    "What should I think about before I adopt a dog?",
  ],
};
const SETUPS = {
  resident: {},
  streaming: { memory: { kind: "share", share: 0.5 } },
  stages: { localWorkers: 2, placement: "stages" },
};
const ANSWER_TOKENS = sized(128, 4);

const [given, rounds = sized(6, 1), ...chosen] = process.argv.slice(2);
const path = given || (await benchModel());
const rows = {};
for (const setup of chosen.length > 0 ? chosen : Object.keys(SETUPS)) {
  const model = await loadSettled(path, { ...SETUPS[setup], speculate: "ngram", ...sized({}, { threads: 1 }) });
  const stages = (model.plan.speculation?.overlaps && model.topology.stages.length + 1) || 1;
  try {
    for (const [text, prompts] of Object.entries(TEXTS)) {
      // Both arms share the load. Each answer starts with nothing learnt, as `titan run` does.
      const arm = (speculates) => async (round) => {
        model.speculator = speculates ? new Speculator(NGRAM_DRAFTER, MAX_DRAFTED, stages) : undefined;
        const prompt = await makePrompt(model.engine, [{ role: "user", content: prompts[round % prompts.length] }]);
        return generate(model, { prompt, maxTokens: ANSWER_TOKENS, reuse: false, sampling: { temperature: 0 } });
      };
      const { off, ngram } = await interleave({ off: arm(false), ngram: arm(true) }, Number(rounds));
      const total = (field) => sum(ngram.map(({ decode }) => decode[field]));
      rows[`${setup}, ${text}`] = {
        "off, tok/s": spread(off.map(generationRate), 1),
        "ngram over off": spread(ratios(ngram, off, generationRate)),
        tokens: total("tokens"),
        drafted: total("drafted"),
        accepted: total("accepted"),
      };
    }
  } finally {
    await model.close();
  }
}
console.table(rows);
